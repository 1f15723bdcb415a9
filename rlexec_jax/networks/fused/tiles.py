"""What both kernels do to a tile of rows: load, scale, stage and multiply it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from rlexec_jax.networks.fused.plan import NARROW, STRIP, TILE, Plan, side_by_side

Ref = Any

_BLOCK = "block"
_FOR_EACH_ROW = plgpu.Layout.WGMMA.reduce(1)
_LARGEST_HALF = float(jnp.finfo(jnp.float16).max)
_EXPONENT_BITS = 0x7F800000
# Larger inputs are scaled down to about this. ReLU layers need room to grow; tanh is bounded.
_INPUT_CEILING = {"tanh": 2.0**14, "relu": 2.0**7}


def launch(body: Callable[..., None], blocks: int, outputs: Any, scratch: Any) -> Callable:
    return plgpu.kernel(
        body,
        out_type=outputs,
        scratch_types=scratch,
        grid=(blocks,),
        grid_names=(_BLOCK,),
        compiler_params=plgpu.CompilerParams(
            approx_math=True,  # the hardware's tanh is as exact as the float16 that stores it
            lowering_semantics=plgpu.LoweringSemantics.Lane,
        ),
    )


def block_index() -> jax.Array:
    return lax.axis_index(_BLOCK)


def over_tiles(
    rows: int, blocks: int, visit: Callable[[Any, Any], Any], carry: Any = None, unroll: int = 1
) -> Any:
    """Fold `visit(span, carry)` over this block's tiles, which are every `blocks`-th."""
    first = block_index()
    each, left_over = divmod(rows // TILE, blocks)

    def step(turn: jax.Array, carry: Any) -> Any:
        return visit(pl.ds((first + turn * blocks) * TILE, TILE), carry)

    if left_over:
        return lax.fori_loop(jnp.int32(0), each + jnp.int32(first < left_over), step, carry)
    return lax.fori_loop(0, each, step, carry, unroll=math.gcd(each, unroll))


def operand(rows: int, columns: int) -> Any:
    """Shared memory for one side of a product.

    Both sides must have the same swizzle, and a matrix one strip wide allows only this one.
    """
    tiling = plgpu.TilingTransform((8, STRIP))  # type: ignore[abstract]
    swizzle = plgpu.SwizzleTransform(2 * STRIP)  # type: ignore[abstract]
    return plgpu.SMEM((rows, columns), jnp.float16, transforms=(tiling, swizzle))


def load(source: Ref) -> jax.Array:
    """A matrix from global memory, spread over the threads as products are."""
    return plgpu.load(source, layout=plgpu.Layout.WGMMA, optimized=False)


def read(source: Ref, span: Any) -> jax.Array:
    """A tile of inputs or outputs, padded to whole strips."""
    if source.shape[1] > NARROW:
        return load(source.at[span])
    tile, columns = filled(0.0, STRIP), column_numbers(STRIP)
    for column in range(source.shape[1]):
        values = plgpu.load(source.at[span, column], layout=_FOR_EACH_ROW, optimized=False)
        tile = jnp.where(columns == column, _spread(values, tile.shape, axis=0), tile)
    return tile


def write(target: Ref, span: Any, tile: jax.Array) -> None:
    """The inverse of `read`."""
    if target.shape[1] > NARROW:
        target[span] = tile
        return
    for column in range(target.shape[1]):
        target[span, column] = jnp.where(column_numbers(STRIP) == column, tile, 0.0).sum(axis=1)


def filled(value: float, width: int) -> jax.Array:
    return plgpu.layout_cast(jnp.full((TILE, width), value, jnp.float32), plgpu.Layout.WGMMA)


def column_numbers(width: int) -> jax.Array:
    return plgpu.broadcasted_iota(jnp.int32, (TILE, width), 1, layout=plgpu.Layout.WGMMA)


def stage(target: Ref, value: jax.Array) -> None:
    """Make a value an operand. No product that reads `target` may be under way."""
    target[...] = value.astype(jnp.float16)
    plgpu.commit_smem()


def stage_weights(plan: Plan, packed: Ref, weights: Sequence[Ref]) -> None:
    parts = (load(packed.at[: plan.units, columns]) for columns in side_by_side(plan.widths))
    # Where the registers hold them all, one wait for memory serves every layer.
    for target, part in zip(weights, list(parts) if plan.units == TILE else parts, strict=True):
        stage(target, part)


def transposed(matrix: Ref) -> Ref:
    return matrix.transpose((1, 0))


def product(left: Ref, right: Ref) -> jax.Array:
    def multiply(total: Ref) -> jax.Array:
        plgpu.wgmma(total, left, right)
        return total[...]

    return pl.run_scoped(multiply, plgpu.ACC((left.shape[0], right.shape[1]), jnp.float32))


def saturated(value: jax.Array) -> jax.Array:
    """Held within float16's range, for weights so large that scaling left too little room."""
    return jnp.clip(value, -_LARGEST_HALF, _LARGEST_HALF)


def power_of_two(value: jax.Array) -> jax.Array:
    """Rounded down to a power of two, by which scaling is exact."""
    bits = lax.bitcast_convert_type(value, jnp.int32)
    return lax.bitcast_convert_type(bits & _EXPONENT_BITS, jnp.float32)


def input_scale(plan: Plan, peak: jax.Array) -> jax.Array:
    """What inputs of magnitude up to `peak` are divided by: one, unless they are large."""
    return power_of_two(jnp.maximum(peak * (1 / _INPUT_CEILING[plan.activation]), 1.0))


def times(tile: jax.Array, factor: jax.Array) -> jax.Array:
    """A tile times one factor, or one for each row."""
    return tile * (_spread(factor, tile.shape, axis=0) if factor.ndim else factor)


def hidden_layers(
    plan: Plan,
    weights: Sequence[Ref],
    packed: Ref,
    staged: Sequence[Ref],
    scale: jax.Array,
) -> None:
    """From the inputs over `scale` in `staged[0]`, put each layer's activations in the next.

    ReLU's stay divided by `scale`, since relu(z) / s = relu(z / s). Those of tanh do not.
    """
    for layer in range(plan.depth):
        total = product(staged[layer], transposed(weights[layer]))
        row = packed.at[plan.units + layer, : plan.units]
        bias = plgpu.load(row, layout=plgpu.Layout.WGMMA.reduce(0), optimized=False)
        bias = _spread(bias, total.shape, axis=1)
        if plan.activation == "relu":
            active = jnp.clip(total + times(bias, 1 / scale), 0.0, _LARGEST_HALF)
        else:
            active = jnp.tanh((times(total, scale) if layer == 0 else total) + bias)
        stage(staged[layer + 1], active)


def _spread(vector: jax.Array, shape: tuple[int, ...], axis: int) -> jax.Array:
    return plgpu.layout_cast(lax.broadcast_in_dim(vector, shape, (axis,)), plgpu.Layout.WGMMA)
