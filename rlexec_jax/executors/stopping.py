"""Requests to stop, from a signal or from another thread."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


class Stop:
    def __init__(self) -> None:
        self.requested = False
        self.signal: signal.Signals | None = None

    def request(self) -> None:
        self.requested = True

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """Take Ctrl-C and SIGTERM as requests to stop. Only the main thread can."""
        before = self.catch_signals()
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def catch_signals(self) -> dict[signal.Signals, Any]:
        """Returns the handlers that it replaces."""
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        return {number: signal.signal(number, self._handle) for number in numbers}

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.signal = signal.Signals(number)
        self.requested = True
