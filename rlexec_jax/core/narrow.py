"""Reductions along a short last axis, such as that of a few actions.

On a GPU each reduction is a kernel of its own. Written out element by element, it merges with its
neighbours.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

_WIDEST = 8


def fold(combine: Any, array: jax.Array) -> jax.Array:
    """`combine` is a ufunc, such as `jnp.add`."""
    width = array.shape[-1]
    if not 0 < width <= _WIDEST:
        return combine.reduce(array, axis=-1)
    # Not `unstack`, whose gradient is a kernel too.
    return functools.reduce(combine, (array[..., i] for i in range(width)))


def argmax(array: jax.Array) -> jax.Array:
    width = array.shape[-1]
    if width > _WIDEST:
        return jnp.argmax(array, axis=-1)
    is_largest = array == fold(jnp.maximum, array)[..., None]
    return fold(jnp.minimum, jnp.where(is_largest, jnp.arange(width), width - 1))
