"""Work on many rows in tiles, so that a CPU keeps each tile's values in its cache."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlexec_jax.core import trees

# The most rows in a tile, and the hidden units beyond which half as many are faster.
_MOST_ROWS, _MANY_UNITS = 512, 192
# Products are a tenth or more faster on a multiple of this many rows.
_ALIGNMENT = 64


def tile_size(rows: int, platform: str, hidden: Sequence[int] = ()) -> int:
    """For a network with these layers. It need not divide `rows`."""
    if platform != "cpu":
        return rows
    most = _MOST_ROWS // 2 if sum(hidden) > _MANY_UNITS else _MOST_ROWS
    even = _parts(rows, _parts(rows, most))
    aligned = _parts(even, _ALIGNMENT) * _ALIGNMENT
    return aligned if _parts(rows, aligned) * aligned <= 1.08 * rows else even


def sum_over_tiles(function: Callable[[jax.Array, Any], Any], rows: jax.Array, size: int) -> Any:
    """The sum of `function(tile, counts)`. The rows that only fill a tile up do not count."""
    if size == len(rows):
        return function(rows, True)
    places = np.arange(_parts(len(rows), size) * size).reshape(-1, size)
    tiles = jnp.pad(rows, (0, places.size - len(rows))).reshape(-1, size)
    counts = places < len(rows)
    if len(tiles) == 1:
        return function(tiles[0], counts[0])
    function = jax.jit(function)  # So that it is traced once.

    def add(total: Any, tile: tuple[jax.Array, jax.Array]) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(*tile)), None

    zeros = trees.zeros_like(jax.eval_shape(function, tiles[0], counts[0]))
    return jax.lax.scan(add, zeros, (tiles, counts))[0]


def map_over_tiles(function: Callable[[Any], jax.Array], rows: Any, platform: str) -> jax.Array:
    """`function(rows)`, for a function that gives a row for each row of a pytree."""
    count = len(jax.tree.leaves(rows)[0])
    size = tile_size(count, platform)
    if size >= count:
        return function(rows)

    def on_tile(first: jax.Array) -> jax.Array:
        return function(
            trees.map_rows(lambda x: jax.lax.dynamic_slice_in_dim(x, first, size), rows)
        )

    # The last tile starts early enough to be whole.
    firsts = np.minimum(np.arange(0, count, size), count - size)
    results = jax.lax.collapse(jax.lax.map(on_tile, firsts), 0, 2)
    repeated = len(results) - count
    return jnp.concatenate([results[:-size], results[repeated - size :]]) if repeated else results


def _parts(total: int, size: int) -> int:
    return -(-total // size)
