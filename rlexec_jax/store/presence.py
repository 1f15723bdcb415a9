"""Who is using a model. Each mark is a file lock, so it ends when its process does."""

import itertools
import json
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rlexec_jax.core.errors import BadInput
from rlexec_jax.core.progress import Progress
from rlexec_jax.store.files import strict_json
from rlexec_jax.store.model import Model

_WRITERS = ("train", "sweep")
# Tells the marks of this process from those of others.
_PROCESS = uuid.uuid4().hex[:16]


class Attendance:
    """A live run's side of its mark. Calling it tells whether `request_stop` has reached it."""

    def __init__(self, mark: Path) -> None:
        self._stop = mark.with_suffix(".stop")
        self._status = mark.with_suffix(".status")
        self._published: Progress | None = None

    def __call__(self) -> bool:
        return self._stop.exists()

    def publish(self, progress: Progress, result: dict[str, Any] | None = None) -> None:
        """Tell any `Watch` where the run stands, and at its end the result."""
        if progress is self._published and result is None:
            return
        self._published = progress
        # A row for each set of targets may be megabytes.
        brief = result and {key: value for key, value in result.items() if key != "results"}
        # In place, since a watcher holds the file open. A status is never worth a run.
        with suppress(OSError, TypeError), self._status.open("r+b") as file:
            file.write(strict_json({"progress": vars(progress), "result": brief}).encode() + b"\n")


class Watch:
    """Follows a run from any process. The open file keeps its last words after it has gone."""

    def __init__(self, mark: Path) -> None:
        self.mark = mark
        self.mode = mode_of(mark)
        self.started = mark.with_suffix(".status").stat().st_mtime
        self.progress = Progress()
        self.result: dict[str, Any] | None = None
        self.live = True
        self._file = mark.with_suffix(".status").open("rb", buffering=0)

    def refresh(self) -> None:
        if not self.live:
            return
        self.live = self.mark.exists() and _is_held(self.mark)
        self._file.seek(0)
        # What is being written at this moment is read the next time.
        with suppress(ValueError, TypeError, KeyError):
            status = json.loads(self._file.read().partition(b"\n")[0])
            self.progress, self.result = Progress(**status["progress"]), status["result"]
        if not self.live:
            self.close()

    def request_stop(self) -> None:
        self.refresh()
        if self.live:
            self.mark.with_suffix(".stop").touch()

    def close(self) -> None:
        self._file.close()


@contextmanager
def attend(model: Model, mode: str) -> Iterator[Attendance]:
    """Mark a run as live.

    Training and sweeps also take the writer's lock. A run that stores nothing leaves nothing.
    """
    mark = model.path / f".{mode}-{_PROCESS}{uuid.uuid4().hex[:16]}.run"
    with ExitStack() as stack:
        try:
            stack.enter_context(_folder(model.path))
            if mode in _WRITERS:
                stack.enter_context(_writer_lock(model))
            stack.callback(_remove_mark, mark)
            stack.enter_context(FileLock(mark))
            mark.with_suffix(".status").touch()
        except OSError as error:
            # Reading a model needs no right to write to it.
            if mode in _WRITERS:
                raise BadInput(f"the model folder cannot be written: {error}") from error
        yield Attendance(mark)


def live_runs(model: Model) -> list[Path]:
    """The marks of the runs that are using the model."""
    return [mark for mark in sorted(model.path.glob(".*.run")) if _is_held(mark)]


def mode_of(mark: Path) -> str:
    return mark.name[1:].partition("-")[0]


def is_ours(mark: Path) -> bool:
    """Whether this process made the mark."""
    return _PROCESS in mark.name


def is_training(model: Model) -> bool:
    return "train" in map(mode_of, live_runs(model))


def request_stop(model: Model) -> int:
    """Ask every live run of the model to stop, and return how many there are."""
    marks = live_runs(model)
    for mark in marks:
        mark.with_suffix(".stop").touch()
    return len(marks)


def _is_held(mark: Path) -> bool:
    try:
        with FileLock(mark, blocking=False):
            return False
    except Timeout:
        return True


def _clear_marks_of_killed_runs(model: Model) -> None:
    for mark in model.path.glob(".*.run"):
        # A reader's young mark may be one that is about to be locked.
        with suppress(FileNotFoundError):
            old = time.time() - mark.stat().st_mtime > 60
            if mode_of(mark) in _WRITERS or (old and not _is_held(mark)):
                _remove_mark(mark)


def _remove_mark(mark: Path) -> None:
    with suppress(OSError):
        for suffix in (".run", ".stop", ".status"):
            mark.with_suffix(suffix).unlink(missing_ok=True)


@contextmanager
def _folder(path: Path) -> Iterator[None]:
    made = list(itertools.takewhile(lambda folder: not folder.exists(), [path, *path.parents]))
    path.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


@contextmanager
def _writer_lock(model: Model) -> Iterator[None]:
    path = model.path / ".writer.lock"
    try:
        lock = FileLock(path, blocking=False).acquire()
    except Timeout as error:
        raise BadInput(
            f"model = {model.name!r}: another run is training it. Wait for that run, "
            "stop it with `rlexec stop`, or choose another model name."
        ) from error
    with lock:
        _clear_marks_of_killed_runs(model)
        try:
            yield
        finally:
            if not model.exists():
                with suppress(OSError):
                    path.unlink()
