"""A squashed Gaussian policy, two critics of an observation and an action, and a temperature."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from rlexec_jax.networks.distributions import SquashedGaussian
from rlexec_jax.networks.layout import Layout

_LOG_STD_RANGE = (-10.0, 2.0)


class _Critics(nn.Module):
    layout: Layout

    @nn.compact
    def __call__(self, encoded: list[jax.Array], action: jax.Array) -> list[jax.Array]:
        features = self.layout.features(name="features")(encoded)
        rows = jnp.concatenate([features, action], axis=-1)
        both = [self.layout.perceptron(1, output_gain=0.1, name=n) for n in ("first", "second")]
        return [value[..., 0] for value in self.layout.outputs(both, rows)]


class SoftActorCritic(nn.Module):
    layout: Layout
    actions: int

    def setup(self) -> None:
        self.actor_features = self.layout.features()
        # A small last layer starts the policy near uniform.
        self.actor = self.layout.perceptron(2 * self.actions, output_gain=0.01)
        self.critics = _Critics(self.layout)
        self.log_temperature = self.param("log_temperature", nn.initializers.zeros, (), jnp.float32)

    def __call__(self, encoded: list[jax.Array]) -> list[jax.Array]:
        return self.values(encoded, self.policy(encoded).mode())

    def policy(self, encoded: list[jax.Array]) -> SquashedGaussian:
        mean, log_std = jnp.split(self.actor(self.actor_features(encoded)), 2, axis=-1)
        return SquashedGaussian(mean, jnp.clip(log_std, *_LOG_STD_RANGE))

    def values(self, encoded: list[jax.Array], action: jax.Array) -> list[jax.Array]:
        return self.critics(encoded, action)
