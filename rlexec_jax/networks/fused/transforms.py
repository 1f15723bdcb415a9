"""The two kernels as one function that `grad` and `vmap` understand."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from rlexec_jax.networks.fused.backward import Wanted, backward
from rlexec_jax.networks.fused.forward import forward


def _batchable(kernel: Callable[..., Any], copies: int = 1, merges: bool = False) -> Any:
    """`kernel(copies, *operands)`, where `copies` counts those that `vmap` launches at once.

    If it `merges`, a batch of its last operand alone is taken as more rows.
    """
    batchable = custom_vmap(functools.partial(kernel, copies))

    @batchable.def_vmap
    def batched(size: int, is_batched: list[Any], *operands: Any) -> tuple[Any, Any]:
        if merges and not any(jax.tree.leaves(is_batched[:-1])):
            return batchable(*operands), True
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(is_batched))

        def side_by_side(copies: int, *operands: Any) -> Any:
            return jax.vmap(functools.partial(kernel, copies), axes)(*operands)

        results = _batchable(side_by_side, copies * size)(*operands)
        return results, jax.tree.map(lambda _: True, results)

    return batchable


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def network(
    activation: str, kernels: list[jax.Array], biases: list[jax.Array], rows: jax.Array
) -> jax.Array:
    return _batchable(functools.partial(forward, activation), merges=True)(kernels, biases, rows)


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
    return _batchable(functools.partial(backward, activation))(
        wanted, kernels, biases, rows, cotangent
    )


network.defvjp(_remember, _pull_back, symbolic_zeros=True)
