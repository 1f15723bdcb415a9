"""When checkpoints are written."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

# All of the host's work may take 5%, and the first save and the last come on top.
SHARE_OF_RUN = 0.01


class Saver:
    """Saves in the background each time the episode count has passed a multiple of `every`.

    A due save waits, and so merges with later ones, while a write is in flight or too recent.
    """

    def __init__(
        self, every: int, episodes: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._every = every
        self._saved_multiple = episodes // every
        self._clock = clock
        self._rest_until = clock()
        self._thread = ThreadPoolExecutor(1, "rlexec-checkpoints")
        self._writing: Future[None] | None = None

    def is_due(self, episodes: int) -> bool:
        """Call at each host visit. Raises the error of an earlier write."""
        if self._writing and not self._writing.done():
            return False
        self.wait()
        return episodes // self._every > self._saved_multiple and self._clock() >= self._rest_until

    def start(self, episodes: int, save: Callable[[], None]) -> None:
        self._saved_multiple = episodes // self._every
        self._writing = self._thread.submit(self._timed, save)

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def close(self) -> None:
        self._thread.shutdown()

    def _timed(self, save: Callable[[], None]) -> None:
        start = self._clock()
        save()
        self._rest_until = start + (self._clock() - start) / SHARE_OF_RUN
