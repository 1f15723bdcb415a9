"""What one block of the backward kernel does: it sums the gradients over its own tiles.

It goes over them in three stages:

1. It finds the largest input and cotangent, and from them the scales that suit float16. The
   cotangent's sum is the last bias's gradient.
2. It recomputes the activations and takes the cotangent back through the layers. Weight gradients
   that fit in registers are summed there. For the others it parks both factors in global memory.
3. With the registers free again, it sums each of those others from what it parked.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from rlexec_jax.networks.fused import tiles
from rlexec_jax.networks.fused.plan import STRIP, TILE, Plan
from rlexec_jax.networks.fused.tiles import Ref

# The largest cotangent is scaled to about this, which leaves the deltas room both ways.
_COTANGENT_PEAK = 2.0**5
# Keeps the scale and its inverse finite when the cotangent is zero.
_LEAST_PEAK = 2.0**-100


class Given(NamedTuple):
    packed: Ref
    inputs: Ref
    cotangent: Ref


class Found(NamedTuple):
    """What the kernel writes. What is not wanted is absent, and is not computed."""

    sums: Ref
    """[block, row, column]. A row for each unit has the wanted layers side by side, then a strip
    for the hidden layers' vectors. One more row starts with the last bias."""
    inputs: Ref
    parked: dict[int, tuple[Ref, Ref]]


class Shared(NamedTuple):
    weights: list[Ref]
    staged: list[Ref]  # each layer's input
    cotangent: Ref
    delta: Ref
    selectors: list[Ref]  # ones in column i: a product with it sums vector i's deltas into there


class _Scales(NamedTuple):
    """The powers of two that staged values have been divided by."""

    inputs: jax.Array
    cotangent: jax.Array


def shared_memory(plan: Plan) -> Shared:
    return Shared(
        weights=[tiles.operand(plan.units, width) for width in plan.widths],
        staged=[tiles.operand(TILE, n) for n in (plan.widths[0], *[plan.units] * plan.depth)],
        cotangent=tiles.operand(TILE, plan.widths[-1]),
        delta=tiles.operand(TILE, plan.units),
        selectors=[tiles.operand(TILE, STRIP) for _ in range(plan.vectors)],
    )


def _selector(column: int) -> jax.Array:
    return (tiles.column_numbers(STRIP) == column).astype(jnp.float32)


@dataclass(frozen=True)
class Block:
    """One block's work. `columns` places each wanted layer's gradient in `found.sums`."""

    plan: Plan
    blocks: int
    columns: dict[int, slice]
    given: Given
    found: Found
    shared: Shared

    def run(self) -> None:
        tiles.stage_weights(self.plan, self.given.packed, self.shared.weights)
        scales, cotangent_sum = self._survey()
        if self.found.sums is None:
            self._over_tiles(lambda span, _: self._visit(span, scales, {}, None))
            return
        for index, selector in enumerate(self.shared.selectors):
            tiles.stage(selector, _selector(index))
        self.found.sums[tiles.block_index(), self.plan.units, : len(cotangent_sum)] = cotangent_sum
        held = {
            i: self._sum(self.plan.widths[i]) for i in self.columns if i not in self.found.parked
        }
        pl.run_scoped(functools.partial(self._sum_held, scales), held, self._sum(STRIP))
        for layer in self.found.parked:
            summing = functools.partial(self._sum_parked, scales, layer)
            pl.run_scoped(summing, self._sum(self.plan.widths[layer]))

    def _survey(self) -> tuple[_Scales, jax.Array]:
        """The scales, and the sum of the cotangent's rows."""

        def visit(span: Any, found: list[jax.Array]) -> list[jax.Array]:
            inputs = tiles.read(self.given.inputs, span)
            cotangent = tiles.read(self.given.cotangent, span)
            return [
                jnp.maximum(found[0], jnp.abs(inputs)),
                jnp.maximum(found[1], jnp.abs(cotangent)),
                found[2] + cotangent,
            ]

        first, last = self.plan.widths[0], self.plan.widths[-1]
        start = [tiles.filled(0.0, first), tiles.filled(_LEAST_PEAK, last), tiles.filled(0.0, last)]
        # Several tiles share a wait for memory, if the registers hold them.
        unroll = 4 if first == last == STRIP else 1
        inputs, cotangent, total = self._over_tiles(visit, start, unroll)
        scales = _Scales(
            tiles.input_scale(self.plan, inputs.max(axis=1).max()),
            tiles.power_of_two(cotangent.max(axis=1).max()) * (1 / _COTANGENT_PEAK),
        )
        return scales, total.sum(axis=0)

    def _sum_held(self, scales: _Scales, held: dict[int, Ref], biases: Ref) -> None:
        self._over_tiles(lambda span, _: self._visit(span, scales, held, biases))
        for layer, total in held.items():
            self._write(layer, total, scales)
        strip = pl.ds(self.found.sums.shape[-1] - STRIP, STRIP)
        self.found.sums[tiles.block_index(), : self.plan.units, strip] = (
            biases[...] * scales.cotangent
        )

    def _visit(self, span: Any, scales: _Scales, held: dict[int, Ref], biases: Ref) -> None:
        plan, given, shared = self.plan, self.given, self.shared
        inputs, cotangent = tiles.read(given.inputs, span), tiles.read(given.cotangent, span)
        # Normalisation cancels a row's scale from the kernel's gradient, so each may have its own.
        scale = tiles.row_scales(plan, inputs) if plan.normalised else scales.inputs
        tiles.stage(shared.staged[0], tiles.times(inputs, 1 / scale))
        tiles.stage(shared.cotangent, cotangent * (1 / scales.cotangent))
        tiles.hidden_layers(plan, shared.weights, given.packed, shared.staged, scale)

        for layer in reversed(range(plan.depth + 1)):
            if layer < plan.depth:
                delta = self._through_activation(self._through_weights(layer + 1), layer)
                if plan.normalised:
                    delta = self._through_norm(delta, layer, scale, biases)
                self._stage_delta(delta, biases, layer)
            left, right = self._factors(layer)
            if layer in held:
                plgpu.wgmma(held[layer], tiles.transposed(left), right)
            elif layer in self.found.parked:
                for place, factor in zip(self.found.parked[layer], (left, right), strict=True):
                    place[span] = factor[...]
        # Within the loop, each layer's product waited for the sums of the layer after it.
        plgpu.wgmma_wait(0)
        if self.found.inputs is not None:
            factor = scales.cotangent / scale if plan.normalised else scales.cotangent
            tiles.write(self.found.inputs, span, tiles.times(self._through_weights(0), factor))

    def _stage_delta(self, delta: jax.Array, biases: Ref, index: int) -> None:
        """Given `biases`, also start to add its rows to the gradient of that vector."""
        tiles.stage(self.shared.delta, tiles.saturated(delta))
        if biases is not None:
            plgpu.wgmma(biases, tiles.transposed(self.shared.delta), self.shared.selectors[index])

    def _through_norm(
        self, gradient: jax.Array, layer: int, scale: jax.Array, biases: Ref
    ) -> jax.Array:
        """The gradient of a layer's product. Shared memory has no room to keep its values."""
        plan, packed, shared = self.plan, self.given.packed, self.shared

        def add_up(delta: jax.Array, index: int) -> None:
            if biases is not None:
                self._stage_delta(delta, biases, index)
                plgpu.wgmma_wait(0)

        total = tiles.product(shared.staged[layer], tiles.transposed(shared.weights[layer]))
        unit, shrink = tiles.normalise(plan, layer, total, tiles.vector(plan, packed, layer), scale)
        gain, offset = plan.norm_of(layer)
        add_up(gradient, offset)
        add_up(gradient * unit, gain)
        gradient *= tiles.vector(plan, packed, gain)
        along = tiles.mean_of_units(plan, layer, gradient * unit)
        if layer == 0 and biases is not None:
            # The bias was divided by `scale`. In float16, a delta so divided would vanish.
            tiles.stage(shared.selectors[0], tiles.times(_selector(0), 1 / scale))
        return tiles.times(gradient - tiles.times(unit, along), shrink)

    def _through_weights(self, layer: int) -> jax.Array:
        """The gradient of a layer's input, from the staged gradient of its output."""
        weights = self.shared.weights[layer]
        if layer == self.plan.depth:
            return tiles.product(self.shared.cotangent, tiles.transposed(weights))
        return tiles.product(self.shared.delta, weights)

    def _through_activation(self, gradient: jax.Array, layer: int) -> jax.Array:
        active = self.shared.staged[layer + 1][...].astype(jnp.float32)
        if self.plan.activation == "relu":
            return jnp.where(active > 0, gradient, 0.0)
        return gradient * (1 - active * active)

    def _factors(self, layer: int) -> tuple[Ref, Ref]:
        """The two operands such that left.T @ right is a layer's gradient, as it is packed."""
        if layer == self.plan.depth:
            return self.shared.staged[layer], self.shared.cotangent
        return self.shared.delta, self.shared.staged[layer]

    def _sum_parked(self, scales: _Scales, layer: int, total: Ref) -> None:
        left, right = self._factors(layer)

        def visit(span: Any, _: None) -> None:
            for place, factor in zip(self.found.parked[layer], (left, right), strict=True):
                tiles.stage(factor, tiles.load(place.at[span]))
            plgpu.wgmma(total, tiles.transposed(left), right)
            plgpu.wgmma_wait(0)

        self._over_tiles(visit)
        self._write(layer, total, scales)

    def _write(self, layer: int, total: Ref, scales: _Scales) -> None:
        gradient = total[...] * scales.cotangent
        if self.plan.keeps_scale or (layer == 0 and not self.plan.normalised):
            gradient *= scales.inputs
        self.found.sums[tiles.block_index(), : self.plan.units, self.columns[layer]] = gradient

    def _sum(self, width: int) -> Any:
        return plgpu.ACC((self.plan.units, width), jnp.float32)

    def _over_tiles(self, visit: Any, carry: Any = None, unroll: int = 1) -> Any:
        return tiles.over_tiles(self.given.inputs.shape[0], self.blocks, visit, carry, unroll)
