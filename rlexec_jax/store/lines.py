"""Files of JSON lines, written in the background."""

import json
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlexec_jax.store.files import strict_json

Line = dict[str, Any]
# No line is dropped, so a reader that is this many batches behind makes the run wait.
_BACKLOG = 256


class JsonLines:
    def __init__(self, path: Path, keep: Callable[[Line], bool]) -> None:
        """Open to append, after the leading lines that are whole and that `keep` accepts."""
        self._path = path
        self.copy_to: Callable[[Line], None] = lambda line: None
        """Gets each line that is written, in the background."""
        if path.is_file():
            _rewind(path, keep)
        self._file = path.open("a", encoding="utf-8")
        self._thread = ThreadPoolExecutor(1, "rlexec-lines")
        self._writes: deque[Future[None]] = deque()

    def write(self, lines: Iterable[Line]) -> None:
        """Queue the lines; a generator runs in the background. Raises an earlier write's error."""
        while self._writes and (self._writes[0].done() or len(self._writes) >= _BACKLOG):
            self._writes.popleft().result()
        self._writes.append(self._thread.submit(self._append, lines))

    def wait(self) -> None:
        while self._writes:
            self._writes.popleft().result()

    def close(self) -> None:
        self._thread.shutdown()
        # Every write was flushed, so closing can only repeat an error that `wait` reports.
        with suppress(OSError):
            self._file.close()

    def _append(self, lines: Iterable[Line]) -> None:
        try:
            for line in lines:
                self._file.write(strict_json(line) + "\n")
                self.copy_to(line)
            self._file.flush()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from error


def _rewind(path: Path, keep: Callable[[Line], bool]) -> None:
    with path.open("rb+") as file:
        end = 0
        with suppress(ValueError, KeyError, TypeError):
            for line in file:
                if not (line.endswith(b"\n") and keep(json.loads(line))):
                    break
                end += len(line)
        file.truncate(end)
