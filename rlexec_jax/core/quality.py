"""The rule for satisfaction quality. Step quality is its change within an episode."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

KEY = "satisfaction_quality"


def _given_or(info: Mapping[str, Any], fallback: jax.Array) -> jax.Array:
    if KEY not in info:
        return fallback
    given = jnp.asarray(info[KEY], jnp.float32)
    return jnp.where(jnp.isnan(given), fallback, jnp.clip(given, 0.0, 1.0))


def satisfaction_quality(info: Mapping[str, Any], reward: jax.Array) -> jax.Array:
    """The environment's own value in [0, 1]; else sigmoid(reward); else, for NaN, 0."""
    return _given_or(info, jnp.where(jnp.isnan(reward), 0.0, jax.nn.sigmoid(reward)))


def initial_quality(info: Mapping[str, Any]) -> jax.Array:
    """The value that an episode's first step is compared with: that of `reset`, else 0."""
    return _given_or(info, jnp.float32(0.0))
