"""Layer normalisation (Ba et al., 2016), for a row or a column for each sample."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

EPSILON = 1e-6
Pair = tuple[jax.Array, jax.Array]
Saved = tuple[jax.Array, jax.Array, jax.Array]


class Norm(NamedTuple):
    scale: jax.Array
    offset: jax.Array


def of_rows(rows: jax.Array, norm: Norm) -> jax.Array:
    rows = rows - rows.mean(axis=-1, keepdims=True)
    unit = rows * jax.lax.rsqrt(jnp.square(rows).mean(axis=-1, keepdims=True) + EPSILON)
    return unit * norm.scale + norm.offset


def centred(layers: Sequence[Pair]) -> list[Pair]:
    """With each hidden layer's outputs less their mean. That saves passes over the batch."""
    *hidden, last = layers
    return [*((k - k.mean(axis=1, keepdims=True), b - b.mean()) for k, b in hidden), last]


@jax.custom_vjp
def of_centred_columns(product: jax.Array, bias: jax.Array, norm: Norm) -> jax.Array:
    """The normalised outputs of a `centred` layer. It sums by products, which is faster."""
    return _forward(product, bias, norm)[0]


def _forward(product: jax.Array, bias: jax.Array, norm: Norm) -> tuple[jax.Array, Saved]:
    columns = product + bias[:, None]
    shrink = jax.lax.rsqrt(_ones(len(bias)) @ (columns * columns) / len(bias) + EPSILON)
    unit = columns * shrink
    return unit * norm.scale[:, None] + norm.offset[:, None], (unit, shrink, norm.scale)


def _backward(saved: Saved, cotangent: jax.Array) -> tuple[jax.Array, jax.Array, Norm]:
    unit, shrink, scale = saved
    along = cotangent * unit
    to_product = shrink * (cotangent * scale[:, None] - unit * (scale @ along / len(scale)))
    ones = _ones(len(shrink))
    return to_product, to_product @ ones, Norm(along @ ones, cotangent @ ones)


def _ones(size: int) -> jax.Array:
    # The barrier keeps XLA from turning the product back into a sum.
    return jax.lax.optimization_barrier(jnp.ones(size, jnp.float32))


of_centred_columns.defvjp(_forward, _backward)
