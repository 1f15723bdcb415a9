"""The perceptron for CPUs: a column for each sample, and no product with a transposed left side.

XLA runs such products on a slower library, and with a row for each sample every weight's gradient
is one. The barriers keep XLA from folding the small transposes back into the products.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier

from rlexec_jax.networks import flags, layer_norm
from rlexec_jax.networks.layer_norm import Pair

# Narrower layers gain less from bfloat16 than their casts cost.
_LEAST_COARSE_WIDTH = 48
# A product whose right side has fewer columns is up to three times as fast with that side turned.
_NARROWEST_RIGHT_SIDE = 8


@functools.cache
def bfloat16_pays() -> bool:
    """AMD's cores multiply it twice as fast as float32, from Zen 4 on. No other was measured."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        return {"AuthenticAMD", "avx512_bf16"} <= set(file.read(8192).split())
    return False


def perceptron(
    layers: Sequence[Pair],
    rows: jax.Array | flags.Flags,
    activation: Callable[[jax.Array], jax.Array],
    norms: Sequence[layer_norm.Norm] = (),
    coarse: bool = False,
) -> jax.Array:
    """`coarse` rounds the operands of the gradients between hidden layers to bfloat16."""
    if norms:
        layers = layer_norm.centred(layers)

    def finish(index: int, product: jax.Array) -> jax.Array:
        bias = layers[index][1]
        if index < len(norms):
            return layer_norm.of_centred_columns(product, bias, norms[index])
        return product + bias[:, None]

    kernel, bias = layers[0]
    if not isinstance(rows, flags.Flags):
        columns = finish(0, _from_rows(kernel, rows.reshape(-1, rows.shape[-1])))
    elif norms:
        columns = finish(0, optimization_barrier(flags.product(kernel, rows).T))
    else:
        columns = optimization_barrier((flags.product(kernel, rows) + bias).T)
    for index in range(1, len(layers)):
        kernel = layers[index][0]
        rounded = coarse and index < len(layers) - 1 and min(kernel.shape) >= _LEAST_COARSE_WIDTH
        columns = finish(index, _from_columns(rounded, kernel, activation(columns)))
    return columns.T.reshape(*rows.shape[:-1], -1)


@jax.custom_vjp
def _from_rows(kernel: jax.Array, rows: jax.Array) -> jax.Array:
    return _along_last_axes(optimization_barrier(kernel.T), rows)


def _from_rows_backward(operands: Pair, cotangent: jax.Array) -> Pair:
    kernel, rows = operands
    if rows.shape[1] < _NARROWEST_RIGHT_SIDE:
        turned = _along_last_axes(cotangent, optimization_barrier(rows.T))
    else:
        turned = cotangent @ rows
    return optimization_barrier(turned).T, optimization_barrier(kernel @ cotangent).T


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _from_columns(rounded: bool, kernel: jax.Array, columns: jax.Array) -> jax.Array:
    return optimization_barrier(kernel.T) @ columns


def _from_columns_backward(rounded: bool, operands: Pair, cotangent: jax.Array) -> Pair:
    kernel, columns = operands
    if len(cotangent) == 1:
        # XLA would work the loss's gradient out again for each unit.
        cotangent = optimization_barrier(cotangent)
    if rounded:
        kernel, columns, cotangent = (x.astype(jnp.bfloat16) for x in (*operands, cotangent))
    to_columns = jnp.matmul(kernel, cotangent, preferred_element_type=jnp.float32)
    return _along_last_axes(columns, cotangent), to_columns


def _along_last_axes(left: jax.Array, right: jax.Array) -> jax.Array:
    return jax.lax.dot_general(left, right, (((1,), (1,)), ((), ())), None, jnp.float32)


_from_rows.defvjp(lambda *operands: (_from_rows(*operands), operands), _from_rows_backward)
_from_columns.defvjp(lambda *given: (_from_columns(*given), given[1:]), _from_columns_backward)
