"""Proximal policy optimisation (Schulman et al., 2017)."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from pydantic import NonNegativeFloat, PositiveFloat

from rlexec_jax.agents import schedules
from rlexec_jax.agents.neural import Fraction, State, Weights
from rlexec_jax.agents.on_policy import OnPolicyAgent
from rlexec_jax.core import tiles, trees
from rlexec_jax.core.agent import Transition, static
from rlexec_jax.networks import distributions, encoding
from rlexec_jax.networks.activations import Activation
from rlexec_jax.networks.actor_critic import ActorCritic
from rlexec_jax.networks.distributions import Joint


class Losses(NamedTuple):
    policy_loss: jax.Array
    value_loss: jax.Array
    entropy: jax.Array
    approximate_kl: jax.Array


class Samples(NamedTuple):
    """What the loss needs of each step."""

    observation: Any
    sample: list[jax.Array]
    log_probability: jax.Array
    advantage: jax.Array
    target: jax.Array
    valid: jax.Array


class PPO(OnPolicyAgent):
    gae_lambda: Fraction = 0.95
    """The decay of generalised advantages."""
    clip_range: PositiveFloat = 0.2
    """How far from 1 a ratio of probabilities still gains."""
    entropy_coefficient: NonNegativeFloat = 0.01
    """The weight of the entropy bonus."""
    value_coefficient: NonNegativeFloat = 0.5
    """The weight of the critic's loss."""
    initial_std: PositiveFloat = 1.0
    """Of a continuous action, in half-widths of its range."""
    activation: Activation = static("tanh")
    learning_rate_schedule: schedules.Schedule = static("constant")
    entropy_schedule: schedules.Schedule = static("constant")
    """Of the entropy bonus."""

    defaults_for_problems: ClassVar[dict[str, Any]] = {
        "learning_rate": 5e-3,
        "learning_rate_schedule": "linear",
        "gamma": 0.95,
        "gae_lambda": 0.8,
        "entropy_coefficient": 0.0,
        "initial_std": 0.5,
        "num_steps": 32,
        "activation": "relu",
        "normalize_observations": False,
    }

    @property
    def network_path(self) -> str:
        return self._path_for(distributions.total_width(self.action_space))

    @property
    def network(self) -> ActorCritic:
        return ActorCritic(self._layout, self.action_space)

    def init(self, key: jax.Array) -> State:
        params = {
            name: value + jnp.log(self.initial_std) if name.startswith("log_std") else value
            for name, value in self._first_params(key).items()
        }
        return self._first_state(params, Losses)

    def draw_noise(self, key: jax.Array) -> list[jax.Array]:
        return distributions.draw_noise(self.action_space, key)

    def compute_action(
        self, weights: Weights, observation: Any, info: dict[str, Any], key: Any, greedy: bool
    ) -> tuple[Any, Any]:
        policy: Joint = self._apply(weights, observation, "policy")
        sample = policy.mode() if greedy else policy.sample(key)
        action = distributions.to_action(self.action_space, sample)
        return action, (sample, policy.log_probability(sample))

    def value(self, weights: Weights, observation: Any) -> jax.Array:
        """The expected discounted return, in the environment's units."""
        return self._apply(weights, observation, "value") * weights.return_scale.size

    def samples(self, weights: Weights, rollout: Transition) -> Samples:
        """Advantages, standardised over the rollout, and the critic's targets."""

        def value_of(observation: Any) -> jax.Array:
            return self._apply(weights, observation, "value")

        values = tiles.map_over_tiles(value_of, trees.as_rows(rollout.observation), self.platform)
        values = values.reshape(rollout.valid.shape)
        advantage = self._advantages(weights, rollout, values, value_of, self.gae_lambda)
        spread = encoding.Moments.of_nothing(()).including(
            advantage, rollout.valid, self.sum_over_devices
        )
        standardised = (advantage - spread.mean) / (jnp.sqrt(spread.variance) + 1e-8)
        sample, log_probability = rollout.extras
        return Samples(
            rollout.observation,
            sample,
            log_probability,
            standardised,
            advantage + values,
            rollout.valid,
        )

    def loss(
        self, weights: Weights, samples: Samples, progress: jax.Array
    ) -> tuple[jax.Array, Losses]:
        policy, value = self._apply(weights, samples.observation, "__call__")
        log_ratio = policy.log_probability(samples.sample) - samples.log_probability
        ratio = jnp.exp(log_ratio)
        clipped = jnp.clip(ratio, 1 - self.clip_range, 1 + self.clip_range)
        losses = Losses(
            policy_loss=-jnp.minimum(ratio * samples.advantage, clipped * samples.advantage),
            value_loss=0.5 * jnp.square(value - samples.target),
            entropy=policy.entropy(),
            approximate_kl=ratio - 1 - log_ratio,
        )
        total = losses.policy_loss + self.value_coefficient * losses.value_loss
        bonus = self.entropy_coefficient * schedules.factor(self.entropy_schedule, progress)
        return total - bonus * losses.entropy, losses
