"""From raw observations to the features that a network takes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rlexec_jax.core.spaces import Box, Discrete, Part, Space
from rlexec_jax.networks import convolution
from rlexec_jax.networks.flags import Flags
from rlexec_jax.networks.mlp import Route

_CLIP = 10.0


class Moments(NamedTuple):
    """The running mean and variance of each element."""

    seen: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def of_nothing(cls, shape: tuple[int, ...]) -> Moments:
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(jnp.float32(0), zeros, zeros + 1)

    def including(
        self, values: jax.Array, valid: jax.Array, total: Callable[[Any], Any]
    ) -> Moments:
        """Merge the valid values in (Chan's formula). `total` sums over devices."""
        axes = tuple(range(valid.ndim))
        mask = valid.reshape(valid.shape + (1,) * self.mean.ndim)
        values = values.astype(jnp.float32)
        added, value_sum = total((valid.sum(), jnp.where(mask, values, 0).sum(axes)))
        mean = value_sum / jnp.maximum(added, 1)
        squares = total(jnp.where(mask, jnp.square(values - mean), 0).sum(axes))
        variance = squares / jnp.maximum(added, 1)
        count = self.seen + added
        share = added / jnp.maximum(count, 1)
        shift = mean - self.mean
        return Moments(
            count,
            self.mean + share * shift,
            (1 - share) * self.variance + share * variance + share * (1 - share) * shift * shift,
        )

    def standardise(self, values: jax.Array) -> jax.Array:
        scaled = (values - self.mean) * jax.lax.rsqrt(self.variance + 1e-8)
        return jnp.clip(scaled, -_CLIP, _CLIP)


Normaliser = tuple[Moments | None, ...]
"""One entry for each part of the observation space; None where the part needs no statistics."""


def is_image(part: Part) -> bool:
    """Grids of pixels or flags. Standardising these one by one would blow up the rare ones."""
    return (
        isinstance(part, Box)
        and len(part.shape) >= 2
        and bool(np.all(part.low >= 0) and np.all(part.high <= 255) and np.any(part.high > 0))
    )


def new_normaliser(space: Space, enabled: bool) -> Normaliser:
    return tuple(
        Moments.of_nothing(part.shape)
        if enabled and isinstance(part, Box) and not is_image(part)
        else None
        for part in space.parts()
    )


def update_normaliser(
    space: Space,
    normaliser: Normaliser,
    observations: Any,
    valid: jax.Array,
    total: Callable[[Any], Any],
) -> Normaliser:
    return tuple(
        moments and moments.including(array, valid, total)
        for moments, array in zip(normaliser, space.split(observations), strict=True)
    )


def encode(space: Space, normaliser: Normaliser, observation: Any) -> list[Any]:
    """Each part as floats of order one: integers one-hot, images in [0, 1], others standardised."""

    if isinstance(observation, Flags):
        return [observation]

    def encode_part(part: Part, moments: Moments | None, array: jax.Array) -> jax.Array:
        if isinstance(part, Discrete):
            return jax.nn.one_hot(array.astype(jnp.int32), part.n, dtype=jnp.float32)
        array = array.astype(jnp.float32)
        if is_image(part):
            return array / float(part.high.max())
        return moments.standardise(array) if moments else array

    parts = zip(space.parts(), normaliser, space.split(observation), strict=True)
    return [encode_part(*part) for part in parts]


class Features(nn.Module):
    """Encoded parts as one vector. Images first go through `conv`: (channels, kernel, stride)."""

    space: Space
    conv: tuple[tuple[int, int, int], ...]
    route: Route

    @nn.compact
    def __call__(self, encoded: list[Any]) -> Any:
        if isinstance(encoded[0], Flags):
            return encoded[0]
        vectors, how = [], convolution.for_flax if self.route == "columns" else None
        for part, array in zip(self.space.parts(), encoded, strict=True):
            rank = 1 if isinstance(part, Discrete) else len(part.shape)
            leading = array.shape[: array.ndim - rank]
            if self.conv and is_image(part):
                array = array.reshape(-1, *part.shape[:2], math.prod(part.shape[2:]))
                for channels, kernel, stride in self.conv:
                    layer = nn.Conv(channels, (kernel, kernel), stride, conv_general_dilated=how)
                    array = nn.relu(layer(array))
            vectors.append(array.reshape(*leading, -1))
        return jnp.concatenate(vectors, axis=-1)
