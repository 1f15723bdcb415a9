"""Proximal policy optimisation (Schulman et al., 2017)."""

from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from pydantic import Field, NonNegativeFloat, PositiveFloat

from rlexec_jax.agents import advantages, schedules
from rlexec_jax.agents.minibatches import minibatch_rows
from rlexec_jax.agents.return_scale import ReturnScale, discounted_returns
from rlexec_jax.core import tiles
from rlexec_jax.core.agent import Agent, PerEnvironment, Transition, static
from rlexec_jax.core.errors import BadInput
from rlexec_jax.networks import distributions, encoding, flags, fused
from rlexec_jax.networks.actor_critic import ActorCritic
from rlexec_jax.networks.distributions import Joint
from rlexec_jax.networks.mlp import Activation, Route

Fraction = Annotated[float, Field(ge=0, le=1)]
Size = Annotated[int, Field(ge=1, le=2**24)]


class Weights(NamedTuple):
    params: Any
    normaliser: encoding.Normaliser
    return_scale: ReturnScale


class Losses(NamedTuple):
    policy_loss: jax.Array
    value_loss: jax.Array
    entropy: jax.Array
    approximate_kl: jax.Array


class PPOState(NamedTuple):
    weights: Weights
    optimiser: Any
    discounted_return: PerEnvironment
    losses: Losses
    learning_rate: jax.Array


class Samples(NamedTuple):
    """What the loss needs of each step."""

    observation: Any
    sample: list[jax.Array]
    log_probability: jax.Array
    advantage: jax.Array
    target: jax.Array
    valid: jax.Array


def _flatten(tree: Any) -> Any:
    """One axis for time and environment."""
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)


class PPO(Agent):
    learning_rate: NonNegativeFloat = 1e-3
    gamma: Fraction = 0.99
    gae_lambda: Fraction = 0.95
    clip_range: PositiveFloat = 0.2
    entropy_coefficient: NonNegativeFloat = 0.01
    value_coefficient: NonNegativeFloat = 0.5
    max_gradient_norm: PositiveFloat = 0.5
    initial_std: PositiveFloat = 1.0
    num_steps: Size = static(64)
    num_epochs: Size = static(4)
    num_minibatches: Size = static(8)
    hidden: tuple[Size, ...] = static((64, 64))
    activation: Activation = static("tanh")
    conv: tuple[tuple[Size, Size, Size], ...] = static(())
    learning_rate_schedule: schedules.Schedule = static("constant")
    entropy_schedule: schedules.Schedule = static("constant")
    normalize_observations: bool = static(True)
    normalize_rewards: bool = static(True)

    architecture = ("hidden", "activation", "conv", "normalize_observations")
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
    def steps_per_update(self) -> int:
        return self.num_steps

    @property
    def network_path(self) -> str:
        # The kernel takes any number of inputs, and the critic has fewer outputs than the actor.
        sizes = (1, *self.hidden, sum(map(distributions.width, self.action_space.parts())))
        return "fused" if self.fused and not fused.why_not(sizes, self.activation) else "xla"

    @property
    def network(self) -> ActorCritic:
        route: Route = "columns" if self.platform == "cpu" else "rows"
        if self.network_path == "fused":
            route = "fused"
        spaces = self.observation_space, self.action_space
        return ActorCritic(*spaces, self.hidden, self.activation, self.conv, route)

    @property
    def _direction(self) -> optax.GradientTransformation:
        """The optimiser without its learning rate. It works on the parameters as one vector."""
        return optax.chain(
            optax.clip_by_global_norm(self.max_gradient_norm), optax.scale_by_adam(eps=1e-5)
        )

    def splits_over(self, devices: int) -> bool:
        return self.num_envs // devices * self.num_steps % self.num_minibatches == 0

    def init(self, key: jax.Array) -> PPOState:
        if not self.splits_over(1):
            raise BadInput(
                f"agent.num_minibatches = {self.num_minibatches}: must divide env.num_envs x "
                f"agent.num_steps = {self.num_envs} x {self.num_steps}"
            )
        space = self.observation_space
        normaliser = encoding.new_normaliser(space, self.normalize_observations)
        example = space.join(jnp.zeros(part.shape, part.dtype) for part in space.parts())
        params = self.network.init(key, encoding.encode(space, normaliser, example))["params"]
        params = {
            name: value + jnp.log(self.initial_std) if name.startswith("log_std") else value
            for name, value in params.items()
        }
        return PPOState(
            weights=Weights(params, normaliser, ReturnScale.unknown()),
            optimiser=self._direction.init(ravel_pytree(params)[0]),
            discounted_return=PerEnvironment(jnp.zeros(self.num_envs, jnp.float32)),
            losses=Losses(*[jnp.float32(jnp.nan)] * len(Losses._fields)),
            learning_rate=jnp.float32(self.learning_rate),
        )

    def weights(self, state: PPOState) -> Weights:
        return state.weights

    def with_weights(self, state: PPOState, weights: Weights) -> PPOState:
        return state._replace(weights=weights)

    def metrics(self, state: PPOState) -> dict[str, jax.Array]:
        return state.losses._asdict() | {"learning_rate": state.learning_rate}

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

    def learn(
        self, state: PPOState, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> PPOState:
        weights = state.weights
        carried = state.discounted_return.rows
        if self.normalize_rewards:
            carried, returns = discounted_returns(carried, rollout, self.gamma)
            scale = weights.return_scale.including(returns, rollout.valid, self.sum_over_devices)
            weights = weights._replace(return_scale=scale)

        rate = self.learning_rate * schedules.factor(self.learning_rate_schedule, progress)
        bonus = self.entropy_coefficient * schedules.factor(self.entropy_schedule, progress)

        def descend(observation: Any) -> tuple[Any, Any, Losses]:
            samples = self.samples(weights, rollout._replace(observation=observation))
            return self._descend(weights, state.optimiser, samples, key, rate, bonus)

        if self.platform == "cpu" and not self.conv and flags.may_be_flags(self.observation_space):
            learned = flags.use_if_sparse(descend, rollout.observation, self.sum_over_devices)
        else:
            learned = descend(rollout.observation)
        params, optimiser, losses = learned
        # Only now, so that the update saw the observations as the rollout's policy did.
        normaliser = encoding.update_normaliser(
            self.observation_space,
            weights.normaliser,
            rollout.observation,
            rollout.valid,
            self.sum_over_devices,
        )
        weights = weights._replace(params=params, normaliser=normaliser)
        return PPOState(weights, optimiser, PerEnvironment(carried), losses, rate)

    def samples(self, weights: Weights, rollout: Transition) -> Samples:
        """Advantages, standardised over the rollout, and the critic's targets."""

        def value_of(observation: Any) -> jax.Array:
            return self._apply(weights, observation, "value")

        values = tiles.map_over_tiles(value_of, _flatten(rollout.observation), self.platform)
        values = values.reshape(rollout.valid.shape)
        advantage = advantages.generalised_advantages(
            rollout.reward / weights.return_scale.size,
            values,
            advantages.next_values(value_of, values, rollout),
            rollout.terminated | rollout.truncated,
            rollout.valid,
            self.gamma,
            self.gae_lambda,
        )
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
        self, weights: Weights, samples: Samples, entropy_bonus: jax.Array
    ) -> tuple[jax.Array, Losses]:
        """This device's share of the minibatch's mean loss."""
        policy, value = self._apply(weights, samples.observation, "__call__")
        log_ratio = policy.log_probability(samples.sample) - samples.log_probability
        ratio = jnp.exp(log_ratio)
        clipped = jnp.clip(ratio, 1 - self.clip_range, 1 + self.clip_range)
        terms = Losses(
            policy_loss=-jnp.minimum(ratio * samples.advantage, clipped * samples.advantage),
            value_loss=0.5 * jnp.square(value - samples.target),
            entropy=policy.entropy(),
            approximate_kl=ratio - 1 - log_ratio,
        )
        size = self.num_envs * self.num_steps // self.num_minibatches
        losses = Losses(*(jnp.where(samples.valid, term, 0.0).sum() / size for term in terms))
        total = losses.policy_loss + self.value_coefficient * losses.value_loss
        return total - entropy_bonus * losses.entropy, losses

    def _descend(
        self,
        weights: Weights,
        optimiser: Any,
        samples: Samples,
        key: jax.Array,
        learning_rate: jax.Array,
        entropy_bonus: jax.Array,
    ) -> tuple[Any, Any, Losses]:
        vector, unravel = ravel_pytree(weights.params)
        steps, size = samples.valid.shape
        device = jax.lax.axis_index(self.device_axis) if self.device_axis else 0
        rows = minibatch_rows(
            key, (steps, size), self.num_epochs, self.num_minibatches, self.num_envs // size, device
        )
        flat = _flatten(samples)

        def descend(carry: tuple[jax.Array, Any], rows: jax.Array) -> tuple[Any, jax.Array]:
            vector, optimiser = carry
            params = unravel(vector)

            def gradient_on(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
                part = jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), flat)
                gradient, losses = jax.grad(
                    lambda params: self.loss(weights._replace(params=params), part, entropy_bonus),
                    has_aux=True,
                )(params)
                return ravel_pytree(gradient)[0], jnp.stack(losses)

            gradient, losses = tiles.sum_over_tiles(gradient_on, rows, self.platform)
            direction, optimiser = self._direction.update(
                self.sum_over_devices(gradient), optimiser
            )
            return (vector - learning_rate * direction, optimiser), losses

        (vector, optimiser), losses = jax.lax.scan(descend, (vector, optimiser), rows)
        return unravel(vector), optimiser, Losses(*self.sum_over_devices(losses.mean(axis=0)))

    def _apply(self, weights: Weights, observation: Any, method: str) -> Any:
        encoded = encoding.encode(self.observation_space, weights.normaliser, observation)
        return self.network.apply({"params": weights.params}, encoded, method=method)
