"""Who is using a model. Each mark is a file lock, so it ends when its process does."""

import itertools
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rlexec_jax.core.errors import BadInput
from rlexec_jax.store.model import Model


@contextmanager
def attend(model: Model, mode: str) -> Iterator[Callable[[], bool]]:
    """Mark a run as live, and yield a test of whether `request_stop` has reached it.

    Training also takes the writer's lock. A run that stores nothing leaves nothing behind.
    """
    mark = model.path / f".{mode}-{uuid.uuid4().hex}.run"
    stop = mark.with_suffix(".stop")
    with ExitStack() as stack:
        try:
            stack.enter_context(_folder(model.path))
            if mode == "train":
                stack.enter_context(_writer_lock(model))
            stack.callback(_remove_mark, mark)
            stack.enter_context(FileLock(mark))
        except OSError as error:
            # Reading a model needs no right to write to it.
            if mode == "train":
                raise BadInput(f"the model folder cannot be written: {error}") from error
        yield stop.exists


def live_runs(model: Model) -> list[Path]:
    """The marks of the runs that are using the model."""
    return [mark for mark in sorted(model.path.glob(".*.run")) if _is_held(mark)]


def is_training(model: Model) -> bool:
    return any(mark.name.startswith(".train-") for mark in live_runs(model))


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
            if mark.name.startswith(".train-") or (old and not _is_held(mark)):
                _remove_mark(mark)


def _remove_mark(mark: Path) -> None:
    with suppress(OSError):
        mark.unlink(missing_ok=True)
        mark.with_suffix(".stop").unlink(missing_ok=True)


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
