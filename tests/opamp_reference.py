"""The op-amp as ngspice simulates it."""

import shutil
import subprocess
from pathlib import Path

import numpy as np

NETLIST = """\
Two-stage op-amp
.options reltol=1e-7 vntol=1e-10 abstol=1e-15
.model n nmos level=1 kp=280e-6 lambda=0.08 vto=0.45 {shared}
.model p pmos level=1 kp=70e-6 lambda=0.1 vto=-0.45 {shared}
vsupply supply 0 1.8
vplus plus 0 dc 0.9 ac 0.5
vminus minus 0 dc 0.9 ac 0.5 180
ibias supply bias 30e-6
mdiode bias bias 0 0 n {size}
mtail tail bias 0 0 n {size}
mminus mirror minus tail 0 n {size}
mplus first plus tail 0 n {size}
mleft mirror mirror supply supply p {size}
mright first mirror supply supply p {size}
mdriver out first supply supply p {size}
msink out bias 0 0 n {size}
cmiller first out 1e-12
cload out 0 10e-12
""".format(shared="gamma=0.4 phi=0.8 cgso=0.6e-9 cgdo=0.35e-9 is=0", size="l=0.5e-6 w=10e-6")

SETTINGS = {
    "wl": ["mleft w", "mright w"],
    "wi": ["mminus w", "mplus w"],
    "wo": ["mdriver w"],
    "wt": ["mtail w"],
    "wb": ["mdiode w"],
    "ws": ["msink w"],
    "cm": ["cmiller capacitance"],
    "vdd": ["vsupply dc"],
    "ibias": ["ibias dc"],
    "cload": ["cload capacitance"],
}
SWEEP = "ac dec 40 1 1e10"
POINTS = 401


def simulate(designs: dict[str, np.ndarray], folder: Path) -> dict[str, np.ndarray]:
    """Measures every design in one process. Without a crossing, bandwidth and margin are NaN."""
    assert shutil.which("ngspice"), "these tests need ngspice on the PATH: apt-get install ngspice"
    count = len(designs["cm"])
    lines = [".control", "set num_threads=1", "set appendwrite", "set numdgt=12"]
    for index in range(count):
        for name, values in designs.items():
            lines += [f"alter {what}={values[index]:.17g}" for what in SETTINGS[name]]
        lines += ["op", "wrdata dc.txt i(vsupply)", SWEEP, "wrdata ac.txt v(out)", "destroy all"]
    (folder / "opamp.cir").write_text(NETLIST + "\n".join([*lines, "quit", ".endc", ".end\n"]))
    run = subprocess.run(
        ["ngspice", "-b", "-n", "opamp.cir"],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=300,
    )
    # ngspice's exit status says nothing, and after a failed `alter` it repeats the last design.
    assert "error" not in (run.stdout + run.stderr).lower(), run.stderr[-2000:]
    current = -np.loadtxt(folder / "dc.txt", ndmin=2)[:, 1].reshape(count)
    sweeps = np.loadtxt(folder / "ac.txt").reshape(count, POINTS, 3)
    response = sweeps[..., 1] + 1j * sweeps[..., 2]
    bandwidth, margin = np.transpose([_crossing(sweeps[0, :, 0], h) for h in response])
    return {
        # The real part of 1/H is flat around a dominant pole, however near 1 Hz that lies.
        "gain": 1 / (1 / response[:, 0]).real,
        "bandwidth": bandwidth,
        "phase_margin": margin,
        "current": current,
    }


def _crossing(frequency: np.ndarray, response: np.ndarray) -> tuple[float, float]:
    """The first fall through unity, interpolated, with the phase unwrapped from DC."""
    level = np.log(np.abs(response))
    after = np.argmax(level < 0)
    if after == 0:
        return np.nan, np.nan
    around = [after, after - 1]
    phase = np.degrees(np.unwrap(np.angle(response)))
    bandwidth = np.exp(np.interp(0, level[around], np.log(frequency[around])))
    return bandwidth, 180 + np.interp(0, level[around], phase[around])
