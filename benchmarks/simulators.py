"""The rate and the memory of host worlds: `python benchmarks/simulators.py [NETLIST]`.

NETLIST is an op-amp with the parameters of configs/ngspice/opamp.cir, the default. If it has no
control block, it gets one with an operating point and a 101-point AC sweep of the node `out`.
"""

import argparse
import contextlib
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from rlexec_jax.core.cores import usable_cores
from rlexec_jax.simulators.function import FunctionWorld
from rlexec_jax.simulators.ngspice import NgspiceWorld
from rlexec_jax.simulators.simulator import Simulator

EXAMPLE = Path(__file__).parents[1] / "configs/ngspice/opamp.cir"
DESIGN = {"wl": 20e-6, "wi": 20e-6, "wo": 40e-6, "wt": 10e-6, "wb": 10e-6, "ws": 10e-6, "cm": 2e-12}
MEASUREMENTS = ["gain", "bandwidth", "current"]
CONTROL = """.control
op
let current = -i(vdd)
print current
ac dec 10 1 10g
meas ac gain find vm(out) at=1
meas ac bandwidth when vdb(out)=0
quit
.endc
.end
"""
ROUNDS = 5
random = np.random.default_rng(0)


def designs(count):
    """Never the same twice, so the cache answers none."""
    factors = random.uniform(0.98, 1.02, (count, len(DESIGN)))
    rows = (factors * list(DESIGN.values())).tolist()
    return [dict(zip(DESIGN, row, strict=True)) for row in rows]


def simulator(world, folder, workers):
    return contextlib.closing(
        Simulator(
            world,
            folder / "evaluations.sqlite",
            workers=workers,
            timeout=60,
            budget=10**9,
            required=MEASUREMENTS,
            should_stop=lambda: False,
            on_progress=lambda calls, failures: None,
        )
    )


def rate(evaluate, seconds):
    """The median of several rounds, after one that starts the workers."""

    def timed(count):
        batch, began = designs(count), time.perf_counter()
        evaluate(batch)
        return count / (time.perf_counter() - began)

    timed(4 * usable_cores())
    count = max(1, int(timed(32) * seconds / ROUNDS))
    return statistics.median(timed(count) for _ in range(ROUNDS))


def one_process_each(world, folder, batch):
    """With one thread, which is ngspice's best."""
    (folder / ".spiceinit").write_text("set num_threads=1\n")
    for design in batch:
        world.write_design(design, folder / "one.cir")
        done = subprocess.run(["ngspice", "-b", "one.cir"], cwd=folder, capture_output=True)
        assert re.search(rb"^bandwidth += +\d", done.stdout, re.MULTILINE), done


def mebibytes():
    """Of this process and all below it."""
    total, this = 0, psutil.Process()
    for process in [this, *this.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 2**20


def memory_by_fifths(pool, simulations):
    for _ in range(5):
        readings = []
        for _ in range(20):
            pool.evaluate(designs(simulations // 100))
            readings.append(mebibytes())
        yield max(readings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("netlist", nargs="?", type=Path, default=EXAMPLE)
    parser.add_argument("--simulations", type=int, default=50_000, help="for the memory")
    parser.add_argument("--seconds", type=float, default=4.0, help="for each rate")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, netlist = Path(name), options.netlist
        if ".control" not in (text := netlist.read_text()).lower():
            netlist = folder / "measured.cir"
            netlist.write_text(re.sub(r"(?im)^\.end\s*$", "", text) + CONTROL)
        world = NgspiceWorld(netlist, DESIGN, MEASUREMENTS)
        (apart := folder / "apart").mkdir()
        baseline = rate(lambda batch: one_process_each(world, apart, batch), options.seconds)
        print("| | Calls a second | Ratio |\n| --- | --- | --- |")
        print(f"| ngspice, one process for each | {baseline:,.0f} | 1 |")
        for workers in sorted({min(2**power, usable_cores()) for power in range(11)}):
            with simulator(world, folder, workers) as pool:
                found = rate(pool.evaluate, options.seconds)
            assert not pool.failures, pool.last_error
            print(f"| ngspice, workers = {workers} | {found:,.0f} | {found / baseline:.1f} |")
        cheap = FunctionWorld(lambda design: dict.fromkeys(MEASUREMENTS, sum(design.values())))
        with simulator(cheap, folder, None) as pool:
            print(f"| a trivial function | {rate(pool.evaluate, options.seconds):,.0f} | |")
        with simulator(world, folder, None) as pool:
            peaks = ", ".join(f"{x:.0f}" for x in memory_by_fifths(pool, options.simulations))
        print(f"\nPeak MiB of all processes, in each fifth of {pool.calls:,} simulations: {peaks}")
        print(f"Processes left: {len(psutil.Process().children(recursive=True))}")


if __name__ == "__main__":
    main()
