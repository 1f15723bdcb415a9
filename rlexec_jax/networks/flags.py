"""Grids of flags, as MinAtar has them, kept as the places of the few that are set.

A first layer then adds a few rows of its kernel, where a product would multiply mostly zeros.
A flag that is usually set, such as a brick in a wall, is listed where it is missing.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlexec_jax.core import tiles, trees
from rlexec_jax.core.agent import static
from rlexec_jax.core.spaces import Box, Space

_GROUP = 4
_WORD = 16
_WIDTHS = range(128, 2**15)


class Flags(struct.PyTreeNode):
    places: jax.Array
    """For each sample, where it differs from `usual`; then `width`, which stands for no more."""
    usual: trees.Common
    width: int = static()
    trials_axis: str | None = static()

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.places.shape[:-1], self.width)


def may_be_flags(space: Space) -> bool:
    return (
        isinstance(space, Box)
        and len(space.shape) >= 2
        and math.prod(space.shape) in _WIDTHS
        and bool((space.low == 0).all() and (space.high == 1).all())
    )


def use_if_sparse[Result](
    function: Callable[[Any], Result],
    grids: jax.Array,
    total: Callable[[Any], Any],
    trials_axis: str | None = None,
) -> Result:
    """`function(grids)`, for grids [time, environment, ...].

    If at most an eighth of each differs from the usual grid, it is `function(flags)`.
    `total` sums over devices, which must all take the same branch. So must a sweep's trials.
    """
    rows = grids.reshape(math.prod(grids.shape[:2]), -1)
    width = rows.shape[1]
    room = width // (8 * _GROUP) * _GROUP
    words = tiles.map_over_tiles(_pack, rows, "cpu")
    usual = rows[-grids.shape[1] :].mean(axis=0, keepdims=True, dtype=jnp.float32) > 0.5
    # The fullest sample sets the work, so a usual grid that some are far from is no gain.
    usual_words = _pack(usual)
    plain, differing = _count(words).max(), _count(words ^ usual_words).max()
    helps = differing < plain
    unfit = (jnp.minimum(plain, differing) > room) | (words.max() >= 2**_WORD)

    def as_flags() -> Flags:
        listed = words ^ (usual_words * helps)
        places = tiles.map_over_tiles(lambda x: _places(x, room, width, trials_axis), listed, "cpu")
        common = trees.Common(jnp.float32(usual[0] & helps))
        return Flags(places.reshape(*grids.shape[:2], room), common, width, trials_axis)

    sparse = _most(total(unfit.astype(jnp.int32)), trials_axis) == 0
    return jax.lax.cond(sparse, lambda: function(as_flags()), lambda: function(grids))


def _most(count: jax.Array, trials_axis: str | None) -> jax.Array:
    """The largest of the trials' counts. With one for each, a branch or a loop becomes selects."""
    return jax.lax.pmax(count, trials_axis) if trials_axis else count


def _pack(rows: jax.Array) -> jax.Array:
    """Each row as words, by a product, which beats shifts. No value but 0 and 1 fits in one."""
    bits = jnp.where((rows == 0) | (rows == 1), rows.astype(jnp.float32), 2.0**_WORD)
    bits = jax.lax.optimization_barrier(bits)  # Fused with the padding, it takes twice as long.
    bits = jnp.pad(bits, ((0, 0), (0, -rows.shape[1] % _WORD))).reshape(-1, _WORD)
    words = bits @ np.float32(2) ** np.arange(_WORD, dtype=np.float32)
    return jnp.minimum(words, 2**_WORD).astype(jnp.int32).reshape(len(rows), -1)


def _count(words: jax.Array) -> jax.Array:
    return jax.lax.population_count(words).sum(axis=1)


def _places(words: jax.Array, room: int, width: int, trials_axis: str | None) -> jax.Array:
    """Takes the highest flag out of every word at once, until none is left."""
    rows, words = len(words), jax.lax.optimization_barrier(words.T)
    counts = jax.lax.population_count(words)
    # Where each word's flags go: a running sum, which `cumsum` takes several times longer for.
    _, slots = jax.lax.scan(lambda at, count: (at + count, at), jnp.arange(rows) * room, counts)
    first, unused = _WORD * jnp.arange(len(words))[:, None], rows * room

    def take(rank: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        words, places = carry
        bit = 31 - jax.lax.clz(words)
        slot = jnp.where(words != 0, slots + rank, unused).astype(jnp.uint32)
        places = places.at[slot].set((first + bit).astype(jnp.int16), mode="promise_in_bounds")
        return words & ~(1 << bit), places

    none = jnp.full(unused + 1, width, jnp.int16)
    _, places = jax.lax.fori_loop(0, _most(counts.max(), trials_axis), take, (words, none))
    return places[:unused].reshape(rows, room)


def product(kernel: jax.Array, flags: Flags) -> jax.Array:
    """`rows @ kernel`, for the rows that the flags stand for."""
    usual = flags.usual.value
    return _sum_of_rows(kernel * (1 - 2 * usual)[:, None], flags) + usual @ kernel


@jax.custom_vjp
def _sum_of_rows(kernel: jax.Array, flags: Flags) -> jax.Array:
    places, depth = _in_use(flags)
    padded = jnp.pad(kernel, ((0, 1), (0, 0)))

    def add_group(group: jax.Array, total: jax.Array) -> jax.Array:
        chosen = (places[:, group * _GROUP + rank] for rank in range(_GROUP))
        return total + sum(padded.at[place].get(mode="promise_in_bounds") for place in chosen)

    zeros = jnp.zeros((len(places), kernel.shape[1]), kernel.dtype)
    return jax.lax.fori_loop(0, -(-depth // _GROUP), add_group, zeros)


def _spread_over_rows(flags: Flags, cotangent: jax.Array) -> tuple[jax.Array, None]:
    places, depth = _in_use(flags)

    def add(rank: jax.Array, total: jax.Array) -> jax.Array:
        return total.at[places[:, rank]].add(cotangent, mode="promise_in_bounds")

    zeros = jnp.zeros((flags.width + 1, cotangent.shape[1]), cotangent.dtype)
    return jax.lax.fori_loop(0, depth, add, zeros)[:-1], None


def _in_use(flags: Flags) -> tuple[jax.Array, jax.Array]:
    """The places as [sample, rank], and how many ranks are in use."""
    places = flags.places.reshape(-1, flags.places.shape[-1])
    depth = (places.min(axis=0) < flags.width).sum()
    return places.astype(jnp.uint32), _most(depth, flags.trials_axis)


_sum_of_rows.defvjp(lambda kernel, flags: (_sum_of_rows(kernel, flags), flags), _spread_over_rows)
