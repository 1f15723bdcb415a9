"""The two kernels as one function that `grad` and `vmap` understand."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from rlexec_jax.networks.fused.backward import Wanted, backward
from rlexec_jax.networks.fused.forward import forward


@functools.cache
def _merging_batches(activation: str) -> Callable[..., jax.Array]:
    """`forward`, with a batch that shares its weights taken as more rows."""
    plain = functools.partial(forward, activation)
    merging = custom_vmap(plain)

    @merging.def_vmap
    def batched(size: int, is_batched: list[Any], *operands: Any) -> tuple[jax.Array, bool]:
        if not any(jax.tree.leaves(is_batched[:2])):
            return merging(*operands), True
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(is_batched))
        return jax.vmap(plain, axes)(*operands), True

    return merging


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def network(
    activation: str, kernels: list[jax.Array], biases: list[jax.Array], rows: jax.Array
) -> jax.Array:
    """All layers but for the last one's bias."""
    return _merging_batches(activation)(kernels, biases, rows)


def _remember(activation: str, kernels: list[Any], biases: list[Any], rows: Any) -> Any:
    wanted = Wanted(
        kernels=tuple(layer for layer, kernel in enumerate(kernels) if kernel.perturbed),
        biases=any(bias.perturbed for bias in biases),
        rows=rows.perturbed,
    )
    operands = custom_vjp_primal_tree_values((kernels, biases, rows))
    return network(activation, *operands), (wanted, operands)


def _pull_back(activation: str, remembered: Any, cotangent: Any) -> Any:
    wanted, (kernels, biases, rows) = remembered
    if isinstance(cotangent, SymbolicZero):
        return None, None, None
    return backward(activation, wanted, kernels, biases, rows, cotangent)


network.defvjp(_remember, _pull_back, symbolic_zeros=True)
