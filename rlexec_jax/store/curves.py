"""Figures over a run's steps, few enough to draw however long the run is."""

import bisect
import json
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from rlexec_jax.store.lines import Line

SERIES = ("satisfaction_quality", "step_quality", "mean_return", "steps_per_second")
MOST_POINTS = 400
# Of more unread bytes than this, only a sample of the lines is read.
_MOST_BYTES = 2**21
_SAMPLED_LINES = 4000

Series = dict[str, dict[str, list[float]]]
"""For each figure that is known, its `x` and `y`."""


class Curve:
    """Keeps the first point, the newest, and evenly spaced ones between them."""

    def __init__(self) -> None:
        self.newest: Mapping[str, Any] = {}
        self._earlier: list[Mapping[str, Any]] = []
        self._gap = 0.0

    def add(self, figures: Mapping[str, Any]) -> None:
        before, self.newest = self.newest, figures
        if before and before["steps"] < figures["steps"]:
            self._keep(self._earlier, before)
        if len(self._earlier) >= MOST_POINTS:
            self._gap = 2 * (figures["steps"] - self._earlier[0]["steps"]) / MOST_POINTS
            fewer: list[Mapping[str, Any]] = []
            for point in self._earlier:
                self._keep(fewer, point)
            self._earlier = fewer

    def series(self) -> Series:
        """Any thread may call this."""
        points = [*self._earlier, self.newest]
        known = {name: [p for p in points if _is_number(p.get(name))] for name in SERIES}
        return {
            name: {"x": [p["steps"] for p in some], "y": [p[name] for p in some]}
            for name, some in known.items()
            if some
        }

    def _keep(self, points: list[Mapping[str, Any]], point: Mapping[str, Any]) -> None:
        if not points or point["steps"] - points[-1]["steps"] >= self._gap:
            points.append(point)


class LoggedCurves:
    """Follows a file of metrics, with a curve for each value of `by`. No line is read twice."""

    def __init__(self, path: Path, by: str, only: int | None = None) -> None:
        """`only` picks one value, in a file where the values rise."""
        self._path, self._by, self._only = path, by, only
        self._forget()

    def read(self) -> dict[int, Curve]:
        try:
            with self._path.open("rb") as file:
                self._catch_up(file)
        except OSError:
            self._forget()
        return dict(self._curves)

    def _forget(self) -> None:
        self._curves: dict[int, Curve] = defaultdict(Curve)
        self._offset, self._last_line = 0, b""

    def _catch_up(self, file: BinaryIO) -> None:
        # A resume cuts the file short, and `--fresh` replaces it.
        file.seek(self._offset - len(self._last_line))
        if file.read(len(self._last_line)) != self._last_line:
            self._forget()
        start, end = self._offset, file.seek(0, os.SEEK_END)
        if self._only is not None and end - start > _MOST_BYTES:
            start, end = (self._first_of(file, n, start, end) for n in (self._only, self._only + 1))
        for text in _lines(file, start, end):
            self._offset, self._last_line = file.tell(), text
            line = _parsed(text)
            key = line.get(self._by)
            if isinstance(key, int) and "steps" in line and self._only in (None, key):
                self._curves[key].add(line)

    def _first_of(self, file: BinaryIO, value: float, start: int, end: int) -> int:
        """The offset of the first line with that value or a higher one."""

        def value_at(offset: int) -> float:
            _to_a_line(file, offset)
            return _parsed(file.readline()).get(self._by, math.inf)

        return _to_a_line(file, bisect.bisect_left(range(end), value, start, key=value_at))


def _lines(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    """The whole lines between two offsets; of too many, a sample and then the last ones."""
    stride = (end - start) // _SAMPLED_LINES if end - start > _MOST_BYTES else 0
    position = file.seek(start)
    while position < end and (text := file.readline()).endswith(b"\n"):
        yield text
        if len(text) < stride and position + 3 * stride < end:
            _to_a_line(file, position + stride)
        position = file.tell()


def _to_a_line(file: BinaryIO, offset: int) -> int:
    """Go to the first start of a line at or after the offset."""
    file.seek(max(offset - 1, 0))
    if offset:
        file.readline()
    return file.tell()


def _parsed(text: bytes) -> Line:
    with suppress(ValueError):
        if isinstance(line := json.loads(text), dict):
            return line
    return {}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
