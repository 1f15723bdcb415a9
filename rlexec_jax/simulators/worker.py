"""What runs in a worker process: load a world, then answer calls."""

import contextlib
import os
import pickle
import resource
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from rlexec_jax.core.errors import describe
from rlexec_jax.simulators.world import Call, CallFailed, Inputs, encode

# `ru_maxrss` counts bytes on macOS, and kibibytes elsewhere.
_LEAST_GROWTH = 64 * (2**20 if sys.platform == "darwin" else 2**10)
_MOST_ERROR_CHARACTERS = 1_000


class Reply(NamedTuple):
    record: bytes | None = None
    error: str = ""
    seconds: float = 0.0
    is_last: bool = False


def serve(descriptor: int, folder: Path) -> None:
    """Replies once when loaded, and then once for each call in each list that arrives."""
    os.set_inheritable(descriptor, False)
    with Connection(descriptor) as channel, contextlib.suppress(EOFError, ConnectionError):
        start = channel.recv_bytes()
        try:
            call = pickle.loads(start)(folder)
        except BaseException as error:
            channel.send(Reply(error=f"a worker cannot load it: {_text(error)}", is_last=True))
            return
        channel.send(Reply())
        _answer(channel, call)


def _answer(channel: Connection, call: Call) -> None:
    """Ends once memory has grown by half since the first call: a new worker has no leaks."""
    most_memory = 0
    while True:
        calls, fresh = channel.recv()
        for inputs in calls:
            began = time.monotonic()
            record, error = _try(call, inputs, fresh)
            memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            most_memory = most_memory or memory + max(memory // 2, _LEAST_GROWTH)
            channel.send(Reply(record, error, time.monotonic() - began, memory > most_memory))
            if memory > most_memory:
                return


def _try(call: Call, inputs: Inputs, fresh: bool) -> tuple[bytes | None, str]:
    try:
        answer = call(inputs, fresh)
        return encode(answer.measurements), answer.complaint
    except BaseException as error:
        return None, _text(error)


def _text(error: BaseException) -> str:
    if isinstance(error, CallFailed):
        return str(error)[:_MOST_ERROR_CHARACTERS]
    # The cause is often in the later lines, or in what a program that the function ran printed.
    printed = getattr(error, "stderr", None) or getattr(error, "stdout", None) or ""
    printed = printed.decode(errors="replace") if isinstance(printed, bytes) else str(printed)
    more = "\n".join([*str(error).strip().splitlines()[1:], printed.strip()]).strip()
    lines = describe(error)[:_MOST_ERROR_CHARACTERS], more[-_MOST_ERROR_CHARACTERS:]
    return "\n".join(filter(None, lines))
