"""A policy network and a value network that share nothing."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from rlexec_jax.core.spaces import Discrete, Space
from rlexec_jax.networks.distributions import (
    Categorical,
    Gaussian,
    Joint,
    split,
    total_width,
    width,
)
from rlexec_jax.networks.layout import Layout

_ROWS_IN_A_SUM = 256


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _for_each_row(shape: tuple[int, ...], vector: jax.Array) -> jax.Array:
    return jnp.broadcast_to(vector, shape)


def _sum_in_two_stages(shape: tuple[int, ...], _: None, cotangent: jax.Array) -> tuple[jax.Array]:
    """XLA would give a single sum, and all that computes its terms, to one block of a GPU."""
    size = math.gcd(math.prod(shape[:-1]), _ROWS_IN_A_SUM)
    sums = cotangent.reshape(-1, size, shape[-1]).sum(axis=1)
    return (jax.lax.optimization_barrier(sums).sum(axis=0),)


_for_each_row.defvjp(lambda *given: (_for_each_row(*given), None), _sum_in_two_stages)


class ActorCritic(nn.Module):
    layout: Layout
    action_space: Space

    def setup(self) -> None:
        parts = self.action_space.parts()
        self.actor_features = self.layout.features()
        self.critic_features = self.layout.features()
        # A small last layer starts the policy near uniform.
        outputs = total_width(self.action_space)
        self.actor = self.layout.perceptron(outputs, output_gain=0.01)
        self.critic = self.layout.perceptron(1)
        self.log_stds = {
            i: self.param(f"log_std_{i}", nn.initializers.zeros, (width(part),), jnp.float32)
            for i, part in enumerate(parts)
            if not isinstance(part, Discrete)
        }

    def __call__(self, encoded: list[jax.Array]) -> tuple[Joint, jax.Array]:
        if self.layout.conv:
            return self.policy(encoded), self.value(encoded)
        # Without convolutions both have the same features.
        rows = self.actor_features(encoded)
        outputs, value = self.layout.outputs([self.actor, self.critic], rows)
        return self._distribution(outputs), value[..., 0]

    def policy(self, encoded: list[jax.Array]) -> Joint:
        return self._distribution(self.actor(self.actor_features(encoded)))

    def value(self, encoded: list[jax.Array]) -> jax.Array:
        return self.critic(self.critic_features(encoded))[..., 0]

    def _distribution(self, outputs: jax.Array) -> Joint:
        def gaussian(mean: jax.Array, log_std: jax.Array) -> Gaussian:
            on_a_cpu = self.layout.route == "columns"
            return Gaussian(mean, log_std if on_a_cpu else _for_each_row(mean.shape, log_std))

        return Joint(
            [
                gaussian(output, self.log_stds[i]) if i in self.log_stds else Categorical(output)
                for i, output in enumerate(split(self.action_space, outputs))
            ]
        )
