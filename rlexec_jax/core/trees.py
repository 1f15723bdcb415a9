"""Small operations on pytrees of arrays."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlexec_jax.core import narrow
from rlexec_jax.core.errors import BadInput


def select[Tree](condition: jax.Array, if_true: Tree, if_false: Tree) -> Tree:
    """Choose leaf by leaf. The condition's axes are the leaves' leading ones."""

    def choose(first: jax.Array, second: jax.Array) -> jax.Array:
        if first is second:
            return first
        trailing = (1,) * (jnp.ndim(first) - condition.ndim)
        return jnp.where(condition.reshape(condition.shape + trailing), first, second)

    return jax.tree.map(choose, if_true, if_false)


class Common(NamedTuple):
    """A value that stands for every row of the tree that holds it."""

    value: jax.Array


def map_rows[Tree](function: Callable[[jax.Array], jax.Array], tree: Tree) -> Tree:
    """Apply `function` to each leaf that has rows."""

    def is_common(node: Any) -> bool:
        return isinstance(node, Common)

    return jax.tree.map(lambda x: x if is_common(x) else function(x), tree, is_leaf=is_common)


def as_rows[Tree](tree: Tree) -> Tree:
    """One axis for the first two, such as time and environment."""
    return map_rows(lambda leaf: jax.lax.collapse(leaf, 0, 2), tree)


def take[Tree](tree: Tree, rows: jax.Array) -> Tree:
    """The rows of each leaf. They must be in bounds, and not negative."""
    unchecked: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
    return map_rows(lambda leaf: leaf.at[rows].get(**unchecked), tree)


def all_finite(tree: Any) -> jax.Array:
    finite = jnp.bool_(True)
    for leaf in jax.tree.leaves(tree):
        if jnp.issubdtype(leaf.dtype, jnp.inexact):
            finite &= narrow.fold(jnp.logical_and, jnp.isfinite(leaf).ravel())
    return finite


def zeros_like[Tree](tree: Tree) -> Tree:
    """Zeros for a tree of arrays, or of shapes and dtypes."""
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), tree)


def strongly_typed[Tree](tree: Tree) -> Tree:
    """Python scalars and weak types as plain arrays, so that a loop's carry keeps one type."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


def shaped_like[Tree](like: Tree, leaves: Any) -> Tree:
    """The leaves of one tree, or a list of them, in the structure of another."""
    return jax.tree.unflatten(jax.tree.structure(like), jax.tree.leaves(leaves))


def has_static_fields(tree: Any) -> bool:
    def has(structure: Any) -> bool:
        kind, static = structure.node_data() or (None, None)
        return bool(dataclasses.is_dataclass(kind) and static) or any(
            map(has, structure.children())
        )

    return has(jax.tree.structure(tree))


def is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def raw(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if is_key(leaf) else leaf


def to_host[Tree](tree: Tree) -> Tree:
    """NumPy arrays, with each random key as its raw data."""
    return jax.device_get(jax.tree.map(raw, tree))


def from_host[Tree](tree: Tree, like: Any) -> Tree:
    """The inverse of `to_host`."""

    def restore(array: Any, like: Any) -> Any:
        return jax.random.wrap_key_data(array) if is_key(like) else np.asarray(array, like.dtype)

    return jax.tree.map(restore, tree, like)


def named_leaves(tree: Any) -> dict[str, Any]:
    """The leaves in order, keyed by paths such as `batch/observation`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def signature(leaf: Any) -> str:
    """A leaf's type as in `float32[64, 2]`."""
    return f"{leaf.dtype}{list(leaf.shape)}"


def first_difference(first: dict[str, Any], second: dict[str, Any]) -> tuple[str, Any, Any] | None:
    """The first key whose values differ, with both values; "absent" stands for a missing one."""
    for name in first | second:
        values = first.get(name, "absent"), second.get(name, "absent")
        if values[0] != values[1]:
            return name, *values
    return None


def signatures(tree: Any) -> dict[str, str]:
    return {name: signature(leaf) for name, leaf in named_leaves(tree).items()}


def unchanged_in_type[Tree](new: Tree, old: Tree, source: str) -> Tree:
    """`new`, refused unless it can take the place of `old` in a loop's carry."""
    new = strongly_typed(new)
    difference = first_difference(signatures(old), signatures(new))
    if difference:
        name, before, after = difference
        raise BadInput(
            f"{source} must return the state with the same structure, shapes and dtypes, "
            f"but {name or 'the state'} was {before} and became {after}"
        )
    return new
