"""One ngspice process in pipe mode, which simulates design after design.

Each design is a whole netlist that is read anew. That is as quick as `alterparam` and `reset`,
and it cannot leave a value of the last design in place.
"""

import contextlib
import os
import select
import subprocess
import weakref
from dataclasses import dataclass
from pathlib import Path

import psutil

from rlexec_jax.simulators.keeper import die_with_parent
from rlexec_jax.simulators.spice import output
from rlexec_jax.simulators.spice.includes import START_UP_FILE
from rlexec_jax.simulators.spice.parameters import filled
from rlexec_jax.simulators.spice.script import Definition
from rlexec_jax.simulators.world import Answer, CallFailed, Inputs

# Its own threads make small circuits many times slower.
_SETTINGS = b"""set num_threads=1 numdgt=16 nomoremode noinit norefvalue
unset noclobber
alias N remcirc
"""
_MOST_OUTPUT = 256 * 2**20
_LEAST_GROWTH = 8 * 2**20
_BYTES_BETWEEN_LOOKS = 2**16


@dataclass(frozen=True)
class Plan:
    program: str
    start_up: str
    decks: list[str]
    clean_up: list[str]
    definitions: dict[str, Definition]
    required: frozenset[str]
    trusts_fallback: bool


class Session:
    """The call that a worker makes. A process is replaced when it has failed or grown."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        self._plan = plan
        self._folder = folder
        self._process: _Process | None = None
        (folder / START_UP_FILE).write_text(plan.start_up, "utf-8", "surrogateescape")

    def __call__(self, inputs: Inputs, fresh: bool) -> Answer:
        plan = self._plan
        if self._process and (fresh or self._process.is_worn()):
            self._end()
        try:
            self._process = process = self._process or _Process(plan, self._folder)
            printed = "".join(process.run(filled(deck, inputs)) for deck in plan.decks)
            output.check(printed, plan.trusts_fallback)
        except BaseException:
            self._end()
            raise
        return output.read(printed, plan.definitions, plan.required)

    def _end(self) -> None:
        if self._process:
            self._process.end()
        self._process = None


class _Process:
    """It prints to a file, and says through a pipe when it is done: one wake-up for each design."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        self._deck = os.open(folder / "d", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        self._log = os.open(folder / "log", os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
        self._done, signal = os.pipe()
        self._popen = subprocess.Popen(
            [plan.program, "-p"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[signal],
            cwd=folder,
            preexec_fn=die_with_parent,
            env={name: value for name, value in os.environ.items() if name != "DISPLAY"},
        )
        os.close(signal)
        self._serial = self._longest = self._unwatched = self._most_memory = 0
        self._send(_SETTINGS)
        # After a bad expression it asks "Run anyway? y/n" until a line is one of them: N.
        self._steps = "\n".join(
            ["source d", f"echo >/dev/fd/{signal}", *plan.clean_up, "N", ""]
        ).encode()
        self.end = weakref.finalize(self, _end, self._popen, [self._deck, self._log, self._done])

    def run(self, deck: bytes) -> str:
        self._serial += 1
        title = b"design %d\n" % self._serial
        # Padded with a comment, as cutting the file short is slow.
        self._longest = max(self._longest, len(title + deck) + 2)
        os.pwrite(self._deck, (title + deck + b"*").ljust(self._longest - 1) + b"\n", 0)
        start = os.fstat(self._log).st_size
        self._send(self._steps)
        while not select.select([self._done], [], [], 1.0)[0]:
            if os.fstat(self._log).st_size > _MOST_OUTPUT:
                raise CallFailed(f"ngspice printed over {_MOST_OUTPUT >> 20} MiB")
        is_alive = os.read(self._done, 64)
        printed = os.pread(self._log, os.fstat(self._log).st_size - start, start)
        self._unwatched += len(printed) + len(deck)
        # The title shows that this output is this design's.
        _, is_ours, ours = printed.partition(title)
        if not (is_alive and is_ours):
            ending = "" if is_alive else f"\nngspice ended with status {self._popen.wait()}"
            raise CallFailed(output.complaint(printed.decode(errors="replace")) + ending)
        return ours.decode(errors="replace")

    def is_worn(self) -> bool:
        """Even with `destroy all`, it keeps some memory of each simulation."""
        if self._most_memory and self._unwatched < _BYTES_BETWEEN_LOOKS:
            return False
        self._unwatched = 0
        os.ftruncate(self._log, 0)
        memory = psutil.Process(self._popen.pid).memory_info().rss
        self._most_memory = self._most_memory or memory + max(memory // 2, _LEAST_GROWTH)
        return not 0 < memory <= self._most_memory

    def _send(self, commands: bytes) -> None:
        assert self._popen.stdin
        with contextlib.suppress(BrokenPipeError):
            self._popen.stdin.write(commands)


def _end(popen: subprocess.Popen[bytes], descriptors: list[int]) -> None:
    # Killed, as it would add to the user's command history on its way out.
    with popen:
        popen.kill()
    for descriptor in descriptors:
        os.close(descriptor)
