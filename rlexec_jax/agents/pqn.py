"""The parallelised Q-network (Gallici et al., 2024): no replay, and no target network."""

import math
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from pydantic import Field, NonNegativeFloat, PositiveFloat

from rlexec_jax.agents.neural import Fraction, Size, State, Weights
from rlexec_jax.agents.on_policy import OnPolicyAgent
from rlexec_jax.core.agent import Transition, static
from rlexec_jax.core.errors import BadInput
from rlexec_jax.core.spaces import Discrete
from rlexec_jax.networks import distributions
from rlexec_jax.networks.q_network import QNetwork

MOST_ACTIONS = 2**16


class Losses(NamedTuple):
    value_loss: jax.Array
    mean_value: jax.Array


class Samples(NamedTuple):
    observation: Any
    choice: jax.Array
    target: jax.Array
    valid: jax.Array


class PQN(OnPolicyAgent):
    learning_rate: NonNegativeFloat = 2e-3
    q_lambda: Fraction = 0.9
    """The decay of the returns. 0 gives one-step Q-learning."""
    epsilon_start: Fraction = 1.0
    """The share of random actions at the start."""
    epsilon_end: Fraction = 0.05
    """The share to which it falls."""
    exploration_fraction: Annotated[float, Field(gt=0, le=1)] = 0.2
    """The share of the run over which it falls."""
    max_gradient_norm: PositiveFloat = 10.0
    num_steps: Size = static(32)

    @property
    def network_path(self) -> str:
        # No GPU has checked the kernel's layer normalisation.
        return self._path_for(math.prod(self._sizes)) if self.fused_on_request else "xla"

    @property
    def network(self) -> QNetwork:
        return QNetwork(self._layout, math.prod(self._sizes))

    @property
    def _sizes(self) -> tuple[int, ...]:
        """Of the action's parts. The network has an output for each combination."""
        space = self.action_space
        if not all(isinstance(part, Discrete) for part in space.parts()):
            raise BadInput(
                f'agent.kind = "pqn": takes only Discrete actions, but the action space is '
                f'{space}. Use "sac" or "ppo".'
            )
        sizes = tuple(map(distributions.width, space.parts()))
        if math.prod(sizes) > MOST_ACTIONS:
            raise BadInput(
                f'agent.kind = "pqn": takes at most {MOST_ACTIONS:,} actions, but {space} has '
                f'{math.prod(sizes):,}. Use "ppo".'
            )
        return sizes

    def init(self, key: jax.Array) -> State:
        state = self._first_state(self._first_params(key), Losses)
        return self.with_weights(state, state.weights)

    def with_weights(self, state: State, weights: Weights) -> State:
        return self._exploring(state._replace(weights=weights), jnp.float32(0))

    def metrics(self, state: State) -> dict[str, jax.Array]:
        return super().metrics(state) | {"epsilon": jnp.asarray(state.weights.exploration)}

    def draw_noise(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (2,), jnp.float32)

    def compute_action(
        self, weights: Weights, observation: Any, info: dict[str, Any], key: Any, greedy: bool
    ) -> tuple[Any, Any]:
        values = self._apply(weights, observation, "__call__")
        choice = jnp.argmax(values)
        if not greedy:
            at_random = (key[1] * len(values)).astype(choice.dtype)
            choice = jnp.where(key[0] < weights.exploration, at_random, choice)
        action = self.action_space.join(jnp.unravel_index(choice, self._sizes))
        return action, (choice, values.max())

    def value(self, weights: Weights, observation: Any) -> jax.Array:
        """The best action's expected discounted return, in the environment's units."""
        return self._best_value(weights, observation) * weights.return_scale.size

    def samples(self, weights: Weights, rollout: Transition) -> Samples:
        """Peng's Q(lambda): G_t = r_t + gamma ((1 - lambda) V_{t+1} + lambda G_{t+1}), V = max Q.

        G_t - V_t is the generalised advantage, and the rollout has computed V.
        """
        choice, values = rollout.extras
        advantage = self._advantages(
            weights, rollout, values, lambda seen: self._best_value(weights, seen), self.q_lambda
        )
        return Samples(rollout.observation, choice, values + advantage, rollout.valid)

    def loss(
        self, weights: Weights, samples: Samples, progress: jax.Array
    ) -> tuple[jax.Array, Losses]:
        values = self._apply(weights, samples.observation, "__call__")
        value = distributions.pick(values, samples.choice)
        losses = Losses(0.5 * jnp.square(value - samples.target), value * weights.return_scale.size)
        return losses.value_loss, losses

    def _improve(
        self, state: State, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> State:
        return self._exploring(super()._improve(state, rollout, key, progress), progress)

    def _exploring(self, state: State, progress: jax.Array) -> State:
        share = jnp.minimum(progress / self.exploration_fraction, 1)
        epsilon = self.epsilon_start + share * (self.epsilon_end - self.epsilon_start)
        return state._replace(weights=state.weights._replace(exploration=epsilon))

    def _best_value(self, weights: Weights, observation: Any) -> jax.Array:
        return self._apply(weights, observation, "__call__").max(axis=-1)
