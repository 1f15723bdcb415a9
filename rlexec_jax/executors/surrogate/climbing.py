"""BFGS within a box, with one evaluation a step, so that many climbs run in lockstep.

Narrow targets make narrow ridges, along which a first-order method only creeps.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rlexec_jax.core import trees

# As a share of the box's longest side.
_FIRST_STEP = 0.1
_LONGEST_STRIDE = 1e3


class _Climb(NamedTuple):
    point: jax.Array
    height: jax.Array
    slope: jax.Array
    metric: jax.Array
    """The inverse of the curvature."""
    stride: jax.Array


def climb(
    height: Callable[[jax.Array], jax.Array],
    start: jax.Array,
    floor: jax.Array,
    ceiling: jax.Array,
    steps: int,
) -> tuple[jax.Array, jax.Array]:
    """The highest point found, and its height."""
    side = (ceiling - floor).max()

    def step(last: _Climb, first: jax.Array) -> tuple[_Climb, None]:
        free = last.point != jnp.where(last.slope > 0, ceiling, floor)
        move = last.stride * free * (last.metric @ (free * last.slope))
        move *= jnp.minimum(1, side / 2 / (abs(move).max() + 1e-30))
        point = jnp.clip(last.point + jnp.nan_to_num(move), floor, ceiling)
        reached, slope = jax.value_and_grad(height)(point)
        slope, moved = jnp.nan_to_num(slope), point - last.point

        # A step that is turned down tells as much of the curvature as one that is taken.
        metric = _updated(last.metric, moved, free * (last.slope - slope))
        scale = _FIRST_STEP * side / (abs(slope).max() + 1e-20)
        metric = jnp.where(first, scale * jnp.eye(len(start)), metric)
        still_steep = slope @ moved > 0.7 * last.slope @ moved
        stride = jnp.where(still_steep, jnp.minimum(2 * last.stride, _LONGEST_STRIDE), 1)
        taken = _Climb(point, reached, slope, metric, stride)
        refused = last._replace(metric=metric, stride=jnp.minimum(last.stride, 1) / 2)
        return trees.select(reached > last.height, taken, refused), None

    nowhere = _Climb(start, jnp.float32(-jnp.inf), 0 * start, jnp.eye(len(start)), jnp.float32(1))
    end, _ = jax.lax.scan(step, nowhere, jnp.arange(steps) == 0)
    return end.point, end.height


def _updated(metric: jax.Array, moved: jax.Array, fall: jax.Array) -> jax.Array:
    """`fall` is that of the slope. Where it shows no curvature, the metric stays."""
    curvature, bent = moved @ fall, metric @ fall
    along = moved / curvature
    mixed = jnp.outer(along, bent)
    updated = metric - mixed - mixed.T + (curvature + fall @ bent) * jnp.outer(along, along)
    telling = curvature > 1e-4 * jnp.linalg.norm(moved) * jnp.linalg.norm(fall)
    return jnp.where(telling & jnp.isfinite(updated).all(), updated, metric)
