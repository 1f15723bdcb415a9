"""Gymnasium's spaces and their elements, as ours and back."""

from typing import Any

import numpy as np
from gymnasium import spaces as theirs

from rlexec_jax.core import spaces
from rlexec_jax.core.errors import BadInput


def convert(space: Any, role: str) -> spaces.Space:
    match space:
        case theirs.Discrete():
            return spaces.Discrete(int(space.n))
        case theirs.Box():
            return spaces.Box(space.low, space.high, space.shape, space.dtype)
        case theirs.MultiBinary():
            return spaces.Box(0, 1, space.shape, np.int8)
        case theirs.MultiDiscrete():
            return spaces.Tuple(tuple(spaces.Discrete(int(n)) for n in space.nvec.flat))
        case theirs.Dict():
            return spaces.Dict({key: convert(item, role) for key, item in space.spaces.items()})
        case theirs.Tuple():
            return spaces.Tuple(tuple(convert(item, role) for item in space.spaces))
    raise BadInput(
        f"{role} = {space!r}: must be a Discrete, Box, MultiBinary, MultiDiscrete, Dict or Tuple"
    )


def to_parts(space: Any, elements: list[Any]) -> list[np.ndarray]:
    """Their elements, as an array with a row for each, for every part of the converted space."""
    match space:
        case theirs.Dict() | theirs.Tuple():
            return [
                part
                for key in _keys(space)
                for part in to_parts(space[key], [element[key] for element in elements])
            ]
        case theirs.MultiDiscrete():
            return list((np.array(elements) - space.start).reshape(len(elements), -1).T)
        case theirs.Discrete():
            return [np.array(elements) - space.start]
    return [np.array(elements)]


def from_parts(space: Any, parts: list[np.ndarray]) -> list[Any]:
    """The inverse of `to_parts`. It takes the parts that it uses out of the list."""
    match space:
        case theirs.Dict() | theirs.Tuple():
            rows = zip(*(from_parts(space[key], parts) for key in _keys(space)), strict=True)
            is_dict = isinstance(space, theirs.Dict)
            return [dict(zip(_keys(space), row, strict=True)) if is_dict else row for row in rows]
        case theirs.MultiDiscrete():
            columns = np.stack([parts.pop(0) for _ in range(space.nvec.size)], axis=1)
            return list((columns.reshape(-1, *space.shape) + space.start).astype(space.dtype))
        case theirs.Discrete():
            return (parts.pop(0) + space.start).tolist()
        case theirs.Box():
            # A bound in float64 may lie just inside its float32.
            return list(np.clip(parts.pop(0).astype(space.dtype), space.low, space.high))
    return list(parts.pop(0).astype(space.dtype))


def _keys(space: Any) -> list[Any]:
    return sorted(space.spaces) if isinstance(space, theirs.Dict) else list(range(len(space)))
