"""The op-amp as a world."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp

from rlexec_jax.problems.built_in.opamp import operating_point, small_signal
from rlexec_jax.problems.built_in.opamp.circuit import CONDITIONS, Circuit


def opamp(design: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
    """Open-loop `gain` (V/V), unity-gain `bandwidth` (Hz), `phase_margin` (degrees), `current` (A).

    The design has the widths `wl`, `wi`, `wo`, `wt`, `wb` and `ws` (m) and the capacitor `cm` (F),
    and may set `vdd`, `ibias` and `cload`. With no operating point or no unity crossing, all four
    measurements are NaN.
    """
    given = {**CONDITIONS, **design}
    values = [given[name] for name in Circuit._fields]
    dtype = jnp.result_type(*values, 1.0)
    return _measure(Circuit(*(jnp.asarray(value, dtype) for value in values)))


@jax.jit  # so that a program with several calls traces the solver once
def _measure(circuit: Circuit) -> dict[str, jax.Array]:
    point = operating_point.solve(circuit)
    transfer = small_signal.transfer(circuit, point)
    frequency = transfer.unity_frequency()
    measurements = {
        "gain": transfer.gain(),
        "bandwidth": frequency * small_signal.HERTZ,
        "phase_margin": transfer.phase_margin(frequency),
        "current": circuit.ibias + point.channels["wt"].current + point.channels["ws"].current,
    }
    physical = functools.reduce(jnp.minimum, circuit) >= 0
    valid = physical & point.converged & jnp.isfinite(frequency)
    return {name: jnp.where(valid, value, jnp.nan) for name, value in measurements.items()}
