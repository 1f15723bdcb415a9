"""What a display is, and the thread that keeps it from slowing a run."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Protocol

from rlexec_jax.core.progress import Progress

_REFRESH_SECONDS = 0.25


class Display(Protocol):
    def show(self, progress: Progress) -> None:
        """Called a few times a second with the newest figures."""

    def notice(self, text: str) -> None: ...

    def close(self) -> None: ...


class BackgroundDisplay:
    """Hands the newest figures to a display in another thread. A slow one skips figures."""

    def __init__(self, display: Display | None, publish: Callable[[Progress], None]) -> None:
        self._display = display
        self._publish = publish
        self._progress = Progress()
        self._notices: deque[str] = deque()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="rlexec-display", daemon=True)
        self._thread.start()

    def show(self, progress: Progress) -> None:
        self._progress = progress

    def notice(self, text: str) -> None:
        self._notices.append(text)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _serve(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(_REFRESH_SECONDS)
            self._publish(self._progress)
            try:
                if self._display is not None:
                    self._refresh(self._display, closing)
            except OSError:  # A closed terminal or pipe ends the display, not the run.
                self._display = None

    def _refresh(self, display: Display, closing: bool) -> None:
        while self._notices:
            display.notice(self._notices.popleft())
        display.show(self._progress)
        if closing:
            display.close()
