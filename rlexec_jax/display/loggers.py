"""Where else the metrics go: TensorBoard, or a logger of the user's."""

import struct
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

from rlexec_jax.core.errors import BadInput, describe

_NAMES = ("run", "trial", "seed", "steps", "time")


class Logger(Protocol):
    """Built with the model's folder. Both methods are called in a background thread."""

    def log(self, record: dict[str, Any]) -> None:
        """A line of the metrics file: it has `seed`, `steps`, and `run` or `trial`."""

    def close(self) -> None: ...


class Loggers:
    """A slow logger holds up only the run's end, and one that fails is dropped."""

    def __init__(self, loggers: Sequence[Logger], notify: Callable[[str], None]) -> None:
        self._loggers = list(loggers)
        self._notify = notify
        self._thread = ThreadPoolExecutor(1, "rlexec-loggers")

    def log(self, record: dict[str, Any]) -> None:
        if self._loggers:
            self._thread.submit(self._for_each, lambda logger: logger.log(dict(record)))

    def close(self) -> None:
        self._thread.submit(self._for_each, lambda logger: logger.close())
        self._thread.shutdown()

    def _for_each(self, call: Callable[[Logger], None]) -> None:
        for logger in list(self._loggers):
            try:
                call(logger)
            except Exception as error:
                self._loggers.remove(logger)
                self._notify(f"The logger {type(logger).__name__} has failed: {describe(error)}")


class TensorBoard:
    """A folder of events for each run and trial. No file stays open: a sweep has thousands."""

    def __init__(self, folder: Path) -> None:
        try:
            from tensorboardX.proto.event_pb2 import Event
            from tensorboardX.record_writer import masked_crc32c
        except ImportError as error:
            raise BadInput("the tensorboard logger needs `pip install tensorboardX`") from error
        self._event, self._checksum = Event, masked_crc32c
        self._folder = folder / "tensorboard"
        self._name = f"events.out.tfevents.{time.time_ns()}.rlexec"

    def log(self, record: dict[str, Any]) -> None:
        kind = "trial" if "trial" in record else "run"
        folder = self._folder / f"{kind}-{record[kind]}-seed-{record['seed']}"
        folder.mkdir(parents=True, exist_ok=True)
        values = [
            {"tag": name, "simple_value": value}
            for name, value in record.items()
            if isinstance(value, int | float) and name not in _NAMES
        ]
        event = self._event(
            wall_time=record["time"], step=record["steps"], summary={"value": values}
        )
        data = event.SerializeToString()
        with (folder / self._name).open("ab") as file:
            for part in (struct.pack("<Q", len(data)), data):
                file.write(part + struct.pack("<I", self._checksum(part)))

    def close(self) -> None:
        pass
