"""What display, metrics and checkpoints cost a training run on a CPU. Linux only.

Two runs differ by more than that on a shared machine, so it is read off one: the CPU time of all
threads but XLA's, and the wait after the last chunk.

Usage: python benchmarks/host_cost.py [SECONDS ...]
"""

import sys
import tempfile
import time
from pathlib import Path

import psutil

import rlexec_jax as rl

WORK = Path(__file__).with_name("same_work.toml")


def clocks():
    """The wall's, the whole process's, and that of XLA's threads."""
    in_xla = sum(
        thread.user_time + thread.system_time
        for thread in psutil.Process().threads()
        if "XLA" in Path(f"/proc/self/task/{thread.id}/comm").read_text()
    )
    return time.perf_counter(), time.process_time(), in_xla


def measure(steps):
    marks = {}

    def mark(progress):
        if progress.phase == "training":
            moment = "last chunk" if progress.steps == progress.limit else "start"
            if moment not in marks:
                marks[moment] = clocks()

    with tempfile.TemporaryDirectory() as models:
        limits = rl.RLExecutorConfig(maximum_training_steps=steps)
        executor = rl.RLExecutor(WORK, limits, models=models)
        executor.on_progress = mark
        result = executor.run()
        end = time.perf_counter()
    wall, total, in_xla = (b - a for a, b in zip(marks["start"], marks["last chunk"], strict=True))
    wait = end - marks["last chunk"][0]
    return result, wall + wait, 1 - in_xla / total, wait / (wall + wait)


if __name__ == "__main__":
    rl.use_all_cores()
    rate = measure(2**20)[0].steps_per_second
    for wanted in map(float, sys.argv[1:] or (3, 10, 30)):
        _, seconds, busy, waiting = measure(round(rate * wanted))
        print(
            f"{seconds:.0f} s: {busy:.1%} of the CPU time, and {waiting:.1%} after the last chunk"
        )
