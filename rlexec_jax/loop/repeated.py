"""A jitted function that Python calls many times in a row, at the least cost for each call."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from rlexec_jax.core import trees

Function = Callable[..., tuple[Any, Any]]


class Repeated:
    """For `function(fixed, state, *arguments) -> (state, result)`.

    The trees are flattened once, keys cross as plain arrays, and only the leaves of the state that
    change come back: to return the others would copy them, a replay buffer too.
    """

    def __init__(self, function: Function, fixed: Any, state: Any) -> None:
        leaves, self._structure = jax.tree.flatten((fixed, state))
        self._are_keys = tuple(map(trees.is_key, leaves))
        self._leaves = list(map(trees.raw, leaves))
        self._program = _program(function, self._structure, self._are_keys)
        self._changes: dict[int, jax.Array] = {}

    def attempt(self, *arguments: Any) -> Any:
        """The result. The state moves on only with `accept`."""
        self._changes, result = self._program(self._leaves, *arguments)
        return result

    def accept(self) -> None:
        for number, leaf in self._changes.items():
            self._leaves[number] = leaf

    @property
    def state(self) -> Any:
        return jax.tree.unflatten(self._structure, _typed(self._leaves, self._are_keys))[1]


@functools.lru_cache(maxsize=16)
def _program(function: Function, structure: Any, are_keys: tuple[bool, ...]) -> Function:
    def on_leaves(leaves: list[jax.Array], *arguments: Any) -> tuple[dict[int, jax.Array], Any]:
        leaves = _typed(leaves, are_keys)
        fixed, state = jax.tree.unflatten(structure, leaves)
        state, result = function(fixed, state, *arguments)
        pairs = enumerate(zip(jax.tree.leaves((fixed, state)), leaves, strict=True))
        return {number: trees.raw(new) for number, (new, old) in pairs if new is not old}, result

    return jax.jit(on_leaves)


def _typed(leaves: list[jax.Array], are_keys: tuple[bool, ...]) -> list[jax.Array]:
    pairs = zip(leaves, are_keys, strict=True)
    return [jax.random.wrap_key_data(leaf) if is_key else leaf for leaf, is_key in pairs]
