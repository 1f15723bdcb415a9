"""The backward kernel: its operands, its launch, and the sum over its blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from rlexec_jax.networks.fused import tiles
from rlexec_jax.networks.fused.backward_block import Block, Found, Given, Shared, shared_memory
from rlexec_jax.networks.fused.plan import (
    STRIP,
    Plan,
    blocks_for,
    side_by_side,
    stored_width,
    tiled,
    untiled,
)
from rlexec_jax.networks.fused.tiles import Ref

# Two for each of an H100's 132 multiprocessors: registers allow few more at once.
_MOST_BLOCKS = 264


@jax.tree_util.register_static
@dataclass(frozen=True)
class Wanted:
    """Which gradients to compute. Kernels are named by their layer."""

    kernels: tuple[int, ...]
    biases: bool
    rows: bool


def backward(
    activation: str,
    copies: int,
    wanted: Wanted,
    kernels: Sequence[jax.Array],
    biases: Sequence[jax.Array],
    rows: jax.Array,
    cotangent: jax.Array,
) -> tuple[list[jax.Array | None], list[jax.Array | None], jax.Array | None]:
    """The gradients of `forward`'s kernels, biases and rows, with None for those not wanted."""
    plan = Plan.of(activation, kernels, biases)
    given = Given(plan.pack(kernels, biases), tiled(rows), tiled(cotangent))
    count = len(given.inputs)
    # A block writes a gradient for each weight, so a wider network gives it more rows.
    blocks = blocks_for(count, min(count // plan.units, _MOST_BLOCKS // copies))
    places = side_by_side([plan.widths[layer] for layer in wanted.kernels])
    columns = dict(zip(wanted.kernels, places, strict=True))
    # Under `vmap`, the launch counts its outputs as if they were a flat list.
    outputs, structure = jax.tree.flatten(_outputs(plan, wanted, count, blocks))

    def fused_backward(given: Given, *refs: Ref) -> None:
        found = jax.tree.unflatten(structure, refs[: len(outputs)])
        Block(plan, blocks, columns, given, found, Shared(*refs[len(outputs) :])).run()

    written = tiles.launch(fused_backward, blocks, outputs, shared_memory(plan))(given)
    found = jax.tree.unflatten(structure, written)
    sums: Any = None if found.sums is None else found.sums.sum(axis=0)

    def of_bias(index: int) -> jax.Array:
        size = len(biases[index])
        return sums[plan.units, :size] if index == plan.vectors else sums[:size, index - STRIP]

    return (
        [
            plan.unpack(i, sums[: plan.units, columns[i]]) if i in columns else None
            for i in range(len(kernels))
        ],
        [of_bias(i) if wanted.biases else None for i in range(len(biases))],
        untiled(found.inputs, rows.shape[:-1], plan.sizes[0]) if wanted.rows else None,
    )


def _outputs(plan: Plan, wanted: Wanted, count: int, blocks: int) -> Found:
    def factor(width: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((count, width), jnp.float16)

    columns = sum(plan.widths[layer] for layer in wanted.kernels) + STRIP
    sums = jax.ShapeDtypeStruct(
        (blocks, plan.units + 1, max(columns, plan.widths[-1])), jnp.float32
    )
    inputs = jax.ShapeDtypeStruct((count, stored_width(plan.sizes[0])), jnp.float32)
    held = plan.in_registers(wanted.kernels)
    return Found(
        sums=sums if wanted.kernels or wanted.biases else None,
        inputs=inputs if wanted.rows else None,
        parked={
            layer: (factor(plan.units), factor(plan.widths[layer]))
            for layer in wanted.kernels
            if layer not in held
        },
    )
