"""Distributions over actions, made from a network's outputs.

A sample is a list with one array for each part of the action space: an index for a `Discrete`,
and for a `Box` a flat vector in which -1 and 1 stand for the bounds.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlexec_jax.core import narrow
from rlexec_jax.core.spaces import Box, Discrete, Part, Space

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def pick(values: jax.Array, index: jax.Array) -> jax.Array:
    """Each row's element at its index."""
    # A mask fuses with its neighbours; indexing would cost a scatter in the gradient.
    return _total(jnp.where(index[..., None] == jnp.arange(values.shape[-1]), values, 0.0))


def _total(values: jax.Array) -> jax.Array:
    return narrow.fold(jnp.add, values)


def _softmax(logits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The probabilities and their logarithms."""
    shifted = logits - narrow.fold(jnp.maximum, logits)[..., None]
    weights = jnp.exp(shifted)
    total = _total(weights)
    return weights * (1 / total)[..., None], shifted - jnp.log(total)[..., None]


# These two state their slopes. JAX would derive one padded array for each column of each sum.
@jax.custom_jvp
def _log_probability(logits: jax.Array, sample: jax.Array) -> jax.Array:
    return pick(_softmax(logits)[1], sample)


@jax.custom_jvp
def _entropy(logits: jax.Array) -> jax.Array:
    probabilities, logarithms = _softmax(logits)
    return -_total(probabilities * logarithms)


def _log_probability_tangent(
    tangent: jax.Array, _: jax.Array, logits: jax.Array, sample: jax.Array
) -> jax.Array:
    chosen = sample[..., None] == jnp.arange(logits.shape[-1])
    return ((chosen - _softmax(logits)[0]) * tangent).sum(axis=-1)


def _entropy_tangent(tangent: jax.Array, entropy: jax.Array, logits: jax.Array) -> jax.Array:
    probabilities, logarithms = _softmax(logits)
    return -(probabilities * (logarithms + entropy[..., None]) * tangent).sum(axis=-1)


_log_probability.defjvps(_log_probability_tangent, None)
_entropy.defjvps(_entropy_tangent)


class Categorical(NamedTuple):
    logits: jax.Array

    def mode(self) -> jax.Array:
        return narrow.argmax(self.logits)

    def sample(self, gumbel: jax.Array) -> jax.Array:
        return narrow.argmax(self.logits + gumbel)

    def log_probability(self, sample: jax.Array) -> jax.Array:
        return _log_probability(self.logits, sample)

    def entropy(self) -> jax.Array:
        return _entropy(self.logits)


class Gaussian(NamedTuple):
    mean: jax.Array
    log_std: jax.Array

    def mode(self) -> jax.Array:
        return self.mean

    def sample(self, normal: jax.Array) -> jax.Array:
        return self.mean + jnp.exp(self.log_std) * normal

    def log_probability(self, sample: jax.Array) -> jax.Array:
        z = (sample - self.mean) * jnp.exp(-self.log_std)
        return _total(-0.5 * z * z - self.log_std - _LOG_ROOT_TWO_PI)

    def entropy(self) -> jax.Array:
        return jnp.broadcast_to(_total(self.log_std + 0.5 + _LOG_ROOT_TWO_PI), self.mean.shape[:-1])


class SquashedGaussian(NamedTuple):
    """The tanh of a Gaussian, over all parts of the action space as one vector."""

    mean: jax.Array
    log_std: jax.Array

    def mode(self) -> jax.Array:
        return jnp.tanh(self.mean)

    def sample(self, normal: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A sample, and its log probability."""
        raw = self.mean + jnp.exp(self.log_std) * normal
        # The log of tanh's slope, in a form that stays finite where tanh rounds to 1.
        log_slope = 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))
        log_density = -0.5 * normal * normal - self.log_std - _LOG_ROOT_TWO_PI
        return jnp.tanh(raw), (log_density - log_slope).sum(-1)


class Joint(NamedTuple):
    """Independent distributions, one for each part of the action space."""

    parts: list[Categorical | Gaussian]

    def mode(self) -> list[jax.Array]:
        return [part.mode() for part in self.parts]

    def sample(self, noise: list[jax.Array]) -> list[jax.Array]:
        return [part.sample(n) for part, n in zip(self.parts, noise, strict=True)]

    def log_probability(self, sample: list[jax.Array]) -> Any:
        return sum(part.log_probability(s) for part, s in zip(self.parts, sample, strict=True))

    def entropy(self) -> Any:
        return sum(part.entropy() for part in self.parts)


def width(part: Part) -> int:
    """How many network outputs a part takes."""
    return part.n if isinstance(part, Discrete) else math.prod(part.shape)


def total_width(space: Space) -> int:
    return sum(map(width, space.parts()))


def split(space: Space, outputs: jax.Array) -> list[jax.Array]:
    """A network's outputs for each part."""
    ends = np.cumsum([width(part) for part in space.parts()])
    return jnp.split(outputs, ends[:-1], axis=-1)


def draw_noise(space: Space, key: jax.Array) -> list[jax.Array]:
    """What `Joint.sample` takes."""
    parts = space.parts()
    keys = [key] if len(parts) == 1 else jax.random.split(key, len(parts))
    return [
        (jax.random.gumbel if isinstance(part, Discrete) else jax.random.normal)(
            key, (width(part),), jnp.float32
        )
        for part, key in zip(parts, keys, strict=True)
    ]


def blind(space: Space, noise: list[jax.Array]) -> list[jax.Array]:
    """The sample of a policy whose outputs are all zero."""
    pairs = zip(space.parts(), noise, strict=True)
    return [jnp.argmax(n) if isinstance(part, Discrete) else n for part, n in pairs]


def to_action(space: Space, sample: list[jax.Array]) -> Any:
    """One sample in the environment's units. It may lie outside the bounds: the loop clips it."""

    def scale(part: Part, value: jax.Array) -> jax.Array:
        if not isinstance(part, Box):
            return value
        low = np.where(part.bounded, part.low, -1.0)
        high = np.where(part.bounded, part.high, 1.0)
        return (low + high) / 2 + (high - low) / 2 * value.reshape(part.shape)

    return space.join(scale(*pair) for pair in zip(space.parts(), sample, strict=True))
