"""The perceptron for CPUs: a column for each sample, and no product with a transposed left side.

XLA runs such products on a slower library, and with a row for each sample every weight's gradient
is one. The barriers keep XLA from folding the small transposes back into the products.
"""

from collections.abc import Callable, Sequence

import jax
from jax.lax import optimization_barrier

from rlexec_jax.networks import flags

Pair = tuple[jax.Array, jax.Array]


def perceptron(
    layers: Sequence[Pair],
    rows: jax.Array | flags.Flags,
    activation: Callable[[jax.Array], jax.Array],
) -> jax.Array:
    (kernel, bias), *later = layers
    if isinstance(rows, flags.Flags):
        columns = optimization_barrier((flags.product(kernel, rows) + bias).T)
    else:
        columns = _from_rows(kernel, rows.reshape(-1, rows.shape[-1])) + bias[:, None]
    for kernel, bias in later:
        columns = _from_columns(kernel, activation(columns)) + bias[:, None]
    return columns.T.reshape(*rows.shape[:-1], -1)


@jax.custom_vjp
def _from_rows(kernel: jax.Array, rows: jax.Array) -> jax.Array:
    return _along_last_axes(optimization_barrier(kernel.T), rows)


def _from_rows_backward(operands: Pair, cotangent: jax.Array) -> Pair:
    kernel, rows = operands
    return optimization_barrier(cotangent @ rows).T, (kernel @ cotangent).T


@jax.custom_vjp
def _from_columns(kernel: jax.Array, columns: jax.Array) -> jax.Array:
    return optimization_barrier(kernel.T) @ columns


def _from_columns_backward(operands: Pair, cotangent: jax.Array) -> Pair:
    kernel, columns = operands
    return _along_last_axes(columns, cotangent), kernel @ cotangent


def _along_last_axes(left: jax.Array, right: jax.Array) -> jax.Array:
    return jax.lax.dot_general(left, right, (((1,), (1,)), ((), ())))


_from_rows.defvjp(lambda *operands: (_from_rows(*operands), operands), _from_rows_backward)
_from_columns.defvjp(lambda *operands: (_from_columns(*operands), operands), _from_columns_backward)
