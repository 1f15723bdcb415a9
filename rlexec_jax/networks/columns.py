"""The perceptron for CPUs: a column for each sample, and no product with a transposed left side.

XLA runs such products on a slower library, and with a row for each sample every weight's gradient
is one. The barriers keep XLA from folding the small transposes back into the products.
"""

from collections.abc import Callable, Sequence

import jax
from jax.lax import optimization_barrier

from rlexec_jax.networks import flags, layer_norm

Pair = tuple[jax.Array, jax.Array]


def perceptron(
    layers: Sequence[Pair],
    rows: jax.Array | flags.Flags,
    activation: Callable[[jax.Array], jax.Array],
    norms: Sequence[layer_norm.Norm] = (),
) -> jax.Array:
    if norms:
        layers = [*map(layer_norm.centred, layers[:-1]), layers[-1]]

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
        columns = finish(index, _from_columns(layers[index][0], activation(columns)))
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
