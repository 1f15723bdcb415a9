"""A model's metrics file."""

import json
import os
import time
from collections import deque
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from rlexec_jax.core.progress import Progress
from rlexec_jax.store.lines import JsonLines, Line

# Lines lie at least this share of the elapsed time apart: a year's run has under 25,000.
_SPACING = 1 / 2000
_LONGEST_LINE = 2**20
_LEFT_OUT = ("phase", "limit", "compile_seconds", "sets", "solved", "metrics", "targets", "leaders")


class MetricsLog(JsonLines):
    def __init__(self, path: Path, run: int, steps: int) -> None:
        """Lines of this run past `steps` are from work that a kill lost, and are dropped."""
        super().__init__(path, lambda line: line["run"] != run or line["steps"] <= steps)
        self._run = run
        self._start = self._last_time = time.monotonic()
        self._last_steps = steps

    def log(self, progress: Progress, always: bool = False) -> None:
        now = time.monotonic()
        due = always or now - self._last_time >= (now - self._start) * _SPACING
        if due and progress.steps > self._last_steps:
            self._last_time, self._last_steps = now, progress.steps
            figures = {
                key: value for key, value in asdict(progress).items() if key not in _LEFT_OUT
            }
            self.write([progress.metrics | {"run": self._run, "time": time.time()} | figures])


def last_metrics(path: Path, run: int) -> Line:
    """The run's newest whole line, or nothing."""
    with suppress(OSError, ValueError, IndexError), path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _LONGEST_LINE, 0))
        line = json.loads([line for line in deque(file, 2) if line.endswith(b"\n")][-1])
        if line["run"] == run:
            return line
    return {}
