"""Worlds that a configuration can name: pure JAX functions from one design to its measurements.

Each computes in the precision of its parameters, and gives NaN for an evaluation that failed.
"""

from collections.abc import Callable

from rlexec_jax.problems.built_in import mechanical
from rlexec_jax.problems.built_in.opamp import measurements

WORLDS: dict[str, Callable] = {
    "opamp": measurements.opamp,
    "speed_reducer": mechanical.speed_reducer,
    "tension_spring": mechanical.tension_spring,
    "pressure_vessel": mechanical.pressure_vessel,
}
