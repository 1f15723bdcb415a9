"""The files that a world is made of: their digest, and whether they change during a run."""

import hashlib
import time
from collections.abc import Iterable
from pathlib import Path

from rlexec_jax.core.errors import BadInput

_MOST_FILES = 10_000
_SHARE_OF_RUN = 0.02


def data_files(listed: Iterable[Path]) -> tuple[Path, ...]:
    """A folder stands for all files below it."""
    files: list[Path] = []
    for path in map(Path.absolute, map(Path, listed)):
        if not (path.is_file() or path.is_dir()):
            raise BadInput(f"problem.files: there is no file {path}")
        files += sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
        if len(files) > _MOST_FILES:
            raise BadInput(f"problem.files: at most {_MOST_FILES:,} files in all")
    return tuple(files)


def fingerprint(parts: Iterable[bytes], files: Iterable[Path]) -> str:
    """Of contents alone, so that it survives moving the project."""
    digests = [hashlib.sha256(part).digest() for part in parts]
    for path in files:
        try:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}") from error
    return hashlib.sha256(b"".join(digests)).hexdigest()


class Watch:
    """Results from an edited file must not be kept under the old fingerprint."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._seen = {path: (_stamp(path), fingerprint((), [path])) for path in files}
        self._next_look = 0.0

    def changed(self) -> Path | None:
        if (began := time.monotonic()) < self._next_look:
            return None
        for path, (stamp, digest) in self._seen.items():
            if (now := _stamp(path)) != stamp:
                if now is None or fingerprint((), [path]) != digest:
                    return path
                self._seen[path] = now, digest
        self._next_look = began + (time.monotonic() - began) / _SHARE_OF_RUN
        return None


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
