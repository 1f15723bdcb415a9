"""Work on many rows in tiles, so that a CPU keeps each tile's values in its cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from rlexec_jax.core import trees

CPU_TILE = 512


def tile_size(rows: int, platform: str) -> int:
    """A divisor of `rows` near the best size, or all of them where there is none."""
    sizes = range(2 * CPU_TILE - 1, CPU_TILE // 4, -1) if platform == "cpu" else ()
    return next((size for size in sizes if rows % size == 0), rows)


def sum_over_tiles(function: Callable[[jax.Array], Any], rows: jax.Array, platform: str) -> Any:
    """`function(rows)`, for a function that is a sum over the rows."""
    tiles = rows.reshape(-1, tile_size(len(rows), platform))
    if len(tiles) == 1:
        return function(rows)
    function = jax.jit(function)  # So that it is traced once.

    def add(total: Any, tile: jax.Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(tile)), None

    return jax.lax.scan(add, trees.zeros_like(jax.eval_shape(function, tiles[0])), tiles)[0]


def map_over_tiles(function: Callable[[Any], jax.Array], rows: Any, platform: str) -> jax.Array:
    """`function(rows)`, for a function that gives a row for each row of a pytree."""
    size = tile_size(len(jax.tree.leaves(rows)[0]), platform)
    tiles = jax.tree.map(lambda leaf: leaf.reshape(-1, size, *leaf.shape[1:]), rows)
    return jax.lax.collapse(jax.lax.map(function, tiles), 0, 2)
