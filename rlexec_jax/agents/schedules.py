"""How a coefficient changes over a run."""

from typing import Literal

import jax
import jax.numpy as jnp

Schedule = Literal["constant", "linear", "cosine"]


def factor(schedule: Schedule, progress: jax.Array) -> jax.Array:
    """1 at progress 0. At progress 1 the linear and cosine schedules reach 0."""
    if schedule == "linear":
        return 1 - progress
    if schedule == "cosine":
        return 0.5 * (1 + jnp.cos(jnp.pi * progress))
    return jnp.ones_like(progress)
