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
from rlexec_jax.networks.layer_norm import EPSILON

Ref = Any

_BLOCK = "block"
_FOR_EACH_ROW = plgpu.Layout.WGMMA.reduce(1)
_LARGEST_HALF = float(jnp.finfo(jnp.float16).max)
_EXPONENT_BITS = 0x7F800000
# Larger inputs are scaled down to about this. ReLU layers need room to grow; tanh is bounded.
# A normalised layer's gradient shrinks as its inputs grow, so it takes ReLU's.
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
    ceiling = _INPUT_CEILING["relu" if plan.normalised else plan.activation]
    return power_of_two(jnp.maximum(peak * (1 / ceiling), 1.0))


def row_scales(plan: Plan, tile: jax.Array) -> jax.Array:
    """A scale for each row, so that one environment's outlier costs the others nothing."""
    return input_scale(plan, jnp.abs(tile).max(axis=1))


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

    They stay divided by `scale` only if the plan `keeps_scale`.
    """
    for layer in range(plan.depth):
        total = product(staged[layer], transposed(weights[layer]))
        bias = vector(plan, packed, layer)
        if plan.normalised:
            gain, offset = plan.norm_of(layer)
            unit, _ = normalise(plan, layer, total, bias, scale)
            total = unit * vector(plan, packed, gain) + vector(plan, packed, offset)
        elif plan.keeps_scale:
            total += times(bias, 1 / scale)
        else:
            total = (times(total, scale) if layer == 0 else total) + bias
        relu = plan.activation == "relu"
        stage(staged[layer + 1], jnp.clip(total, 0.0, _LARGEST_HALF) if relu else jnp.tanh(total))


def normalise(
    plan: Plan, layer: int, total: jax.Array, bias: jax.Array, scale: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """From a centred layer's product: its outputs with unit variance, and each row's factor.

    The first layer's product is divided by `scale`, which changes only the factor.
    """
    epsilon: Any = EPSILON
    if layer == 0:
        bias, epsilon = times(bias, 1 / scale), epsilon / (scale * scale)
    total += bias
    shrink = lax.rsqrt(mean_of_units(plan, layer, total * total) + epsilon)
    return times(total, shrink), shrink


def mean_of_units(plan: Plan, layer: int, tile: jax.Array) -> jax.Array:
    """For each row. Padded units hold zeros."""
    return tile.sum(axis=1) * (1 / plan.sizes[layer + 1])


def vector(plan: Plan, packed: Ref, index: int) -> jax.Array:
    """One of the hidden layers' vectors, in every row of a tile."""
    row = packed.at[plan.units + index, : plan.units]
    values = plgpu.load(row, layout=plgpu.Layout.WGMMA.reduce(0), optimized=False)
    return _spread(values, (TILE, plan.units), axis=1)


def _spread(values: jax.Array, shape: tuple[int, ...], axis: int) -> jax.Array:
    return plgpu.layout_cast(lax.broadcast_in_dim(values, shape, (axis,)), plgpu.Layout.WGMMA)
