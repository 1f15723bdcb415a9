"""The forward kernel: each block stages the weights once, then takes tiles through all layers."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from rlexec_jax.networks.fused import tiles
from rlexec_jax.networks.fused.plan import (
    TILE,
    Plan,
    blocks_for,
    stored_width,
    tiled,
    untiled,
)
from rlexec_jax.networks.fused.tiles import Ref

# Four for each of an H100's 132 multiprocessors, so that some work while others wait.
_MOST_BLOCKS = 528


def forward(
    activation: str,
    copies: int,
    kernels: Sequence[jax.Array],
    biases: Sequence[jax.Array],
    rows: jax.Array,
) -> jax.Array:
    """The network's outputs. Under `vmap`, `copies` of the kernel share the GPU."""
    plan = Plan.of(activation, kernels, biases)
    inputs = tiled(rows)
    count = len(inputs)
    blocks = blocks_for(count, _MOST_BLOCKS // copies)

    def fused_forward(
        packed: Ref,
        inputs: Ref,
        outputs: Ref,
        weights: list[Ref],
        first: Ref,
        hidden: Ref,
    ) -> None:
        def visit(span: Any, _: None) -> None:
            tile = tiles.read(inputs, span)
            scale = tiles.row_scales(plan, tile)
            tiles.stage(first, tiles.times(tile, 1 / scale))
            tiles.hidden_layers(plan, weights, packed, [first, *[hidden] * plan.depth], scale)
            result = tiles.product(hidden, weights[-1])
            tiles.write(outputs, span, tiles.times(result, scale) if plan.keeps_scale else result)

        tiles.stage_weights(plan, packed, weights)
        tiles.over_tiles(count, blocks, visit)

    outputs = tiles.launch(
        fused_forward,
        blocks,
        outputs=jax.ShapeDtypeStruct((count, stored_width(plan.sizes[-1])), jnp.float32),
        scratch=(
            [tiles.operand(plan.units, width) for width in plan.widths],
            tiles.operand(TILE, plan.widths[0]),
            tiles.operand(TILE, plan.units),
        ),
    )(plan.pack(kernels, biases), inputs)
    # XLA merges the last bias into whatever reads the result.
    return untiled(outputs, rows.shape[:-1], plan.sizes[-1]) + biases[-1]
