"""Soft actor-critic, with a learned temperature (Haarnoja et al., 2018)."""

from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from pydantic import Field, NonNegativeFloat, PositiveFloat

from rlexec_jax.agents.neural import Fraction, NeuralAgent, Size, State, Weights
from rlexec_jax.agents.replay import Replay
from rlexec_jax.core import tiles, trees
from rlexec_jax.core.agent import Transition, static
from rlexec_jax.core.errors import BadInput
from rlexec_jax.core.spaces import Box, Part
from rlexec_jax.networks import distributions, encoding
from rlexec_jax.networks.distributions import SquashedGaussian
from rlexec_jax.networks.soft_actor_critic import SoftActorCritic

# With fewer samples each, devices wait for one another more than they work.
_FEWEST_SAMPLES = 128
_MOST_SAMPLES = 2**28


class Losses(NamedTuple):
    policy_loss: jax.Array
    value_loss: jax.Array
    entropy: jax.Array


class Step(NamedTuple):
    """What replay keeps of a transition."""

    observation: Any
    sample: jax.Array
    reward: jax.Array
    next_observation: Any
    terminated: jax.Array
    valid: jax.Array


class Memory(NamedTuple):
    replay: Replay
    target_critics: jax.Array
    """Their parameters as one vector."""


def _as_stored(part: Part) -> jax.ShapeDtypeStruct:
    """Pixels stay bytes. The rest are floats, as a declared dtype may not be the true one."""
    pixels = isinstance(part, Box) and encoding.is_image(part) and part.high.max() > 1
    dtype = jnp.uint8 if pixels and part.dtype == jnp.uint8 else jnp.float32
    return jax.ShapeDtypeStruct(part.shape, dtype)


class SAC(NeuralAgent):
    learning_rate: NonNegativeFloat = 3e-3
    tau: Fraction = 0.02
    """How far the target critics follow in each gradient step."""
    initial_temperature: PositiveFloat = 0.01
    """In units of the normalised reward. With `normalize_rewards = false`, try 1."""
    target_entropy: Annotated[float, Field(le=0.69)] = -1.0
    """For each element of the action, scaled to [-1, 1]. The most is log 2, a uniform policy's."""
    warmup_steps: Annotated[int, Field(ge=0, le=2**30)] = 1024
    """Transitions stored before learning starts, or a full buffer if that is fewer."""
    num_steps: Size = static(8)
    updates_per_step: Size = static(1)
    """Gradient steps for each step of the batch."""
    batch_size: Size = static(256)
    """Drawn evenly from the buffer, with replacement."""
    buffer_size: Annotated[int, Field(ge=1, le=2**30)] = static(131_072)
    """Transitions, rounded up to whole rollouts."""

    default_num_envs = 16
    default_steps = 2**17
    defaults_for_problems: ClassVar[dict[str, Any]] = {
        "gamma": 0.9,
        "normalize_observations": False,
    }

    @property
    def network_path(self) -> str:
        return self._path_for(2 * self._actions)

    @property
    def network(self) -> SoftActorCritic:
        return SoftActorCritic(self._layout, self._actions)

    @property
    def _actions(self) -> int:
        space = self.action_space
        if not all(isinstance(part, Box) for part in space.parts()):
            raise BadInput(
                f'agent.kind = "sac": takes only Box actions, but the action space is {space}. '
                'Use "pqn" or "ppo".'
            )
        if not all(isinstance(part, Box) and part.bounded.all() for part in space.parts()):
            raise BadInput(
                f'agent.kind = "sac": needs finite bounds on every element of the action space '
                f'{space}. Give it some, or use "ppo".'
            )
        return distributions.total_width(space)

    @property
    def _direction(self) -> optax.GradientTransformation:
        # Adam treats each element alone, so one serves the actor, the critics and the temperature.
        return optax.scale_by_adam()

    @property
    def _minibatch_size(self) -> int:
        return self.batch_size

    def splits_over(self, devices: int) -> bool:
        return True

    def devices_that_pay(self, available: int) -> int:
        return max(1, min(available, self.num_envs, self.batch_size // _FEWEST_SAMPLES))

    def init(self, key: jax.Array) -> State:
        if self.num_steps * self.updates_per_step * self.batch_size > _MOST_SAMPLES:
            raise BadInput(
                f"agent.num_steps x agent.updates_per_step x agent.batch_size = {self.num_steps} x "
                f"{self.updates_per_step} x {self.batch_size}: must be at most {_MOST_SAMPLES:,}"
            )
        params = self._first_params(key) | {"log_temperature": jnp.log(self.initial_temperature)}
        state = self._first_state(params, Losses)
        state = state._replace(memory=Memory(self._empty_replay(), jnp.zeros(0)))
        return self.with_weights(state, state.weights)

    def with_weights(self, state: State, weights: Weights) -> State:
        memory = state.memory._replace(target_critics=ravel_pytree(weights.params["critics"])[0])
        return state._replace(weights=weights, memory=memory)

    def metrics(self, state: State) -> dict[str, jax.Array]:
        temperature = jnp.exp(state.weights.params["log_temperature"])
        return super().metrics(state) | {"temperature": temperature}

    def draw_noise(self, key: jax.Array) -> jax.Array:
        return jax.random.normal(key, (self._actions,), jnp.float32)

    def compute_action(
        self, weights: Weights, observation: Any, info: dict[str, Any], key: Any, greedy: bool
    ) -> tuple[Any, Any]:
        policy: SquashedGaussian = self._apply(weights, observation, "policy")
        sample = policy.mode() if greedy else policy.sample(key)[0]
        space = self.action_space
        return distributions.to_action(space, distributions.split(space, sample)), sample

    def value(self, weights: Weights, observation: Any) -> jax.Array:
        """The greedy action's expected return, entropy included, in the environment's units."""
        values = self._apply(weights, observation, "__call__")
        return jnp.minimum(*values) * weights.return_scale.size

    def targets(
        self, weights: Weights, target_critics: Any, steps: Step, noise: jax.Array
    ) -> jax.Array:
        """r + gamma (min Q'(s', a') - temperature log pi(a' | s')), and r after a termination."""
        after, params = steps.next_observation, weights.params
        sample, log_probability = self._apply(weights, after, "policy").sample(noise)
        lagging = weights._replace(params=params | {"critics": target_critics})
        value = jnp.minimum(*self._apply(lagging, after, "values", sample))
        value -= jnp.exp(params["log_temperature"]) * log_probability
        reward = steps.reward / weights.return_scale.size
        return reward + self.gamma * jnp.where(steps.terminated, 0.0, value)

    def loss(
        self, weights: Weights, steps: Step, targets: jax.Array, noise: jax.Array
    ) -> tuple[jax.Array, Losses]:
        """Sums over the valid steps. The gradient of each term reaches only its own parameters."""
        values = self._apply(weights, steps.observation, "values", steps.sample)
        sample, log_probability = self._apply(weights, steps.observation, "policy").sample(noise)
        fixed = jax.lax.stop_gradient(weights)
        value = jnp.minimum(*self._apply(fixed, steps.observation, "values", sample))
        terms = Losses(
            policy_loss=jnp.exp(fixed.params["log_temperature"]) * log_probability - value,
            value_loss=0.5 * (jnp.square(values[0] - targets) + jnp.square(values[1] - targets)),
            entropy=-log_probability,
        )
        losses = Losses(*(jnp.where(steps.valid, term, 0.0).sum() for term in terms))
        surplus = losses.entropy - self.target_entropy * self._actions * steps.valid.sum()
        temperature_loss = weights.params["log_temperature"] * jax.lax.stop_gradient(surplus)
        return losses.policy_loss + losses.value_loss + temperature_loss, losses

    def _empty_replay(self) -> Replay:
        space = self.observation_space
        seen = space.join(map(_as_stored, space.parts()))
        number, flag = jnp.float32(0), jnp.bool_(False)
        sample = jnp.zeros(self._actions, jnp.float32)
        rollouts = -(-self.buffer_size // (self._real_envs * self.num_steps))
        step = Step(seen, sample, number, seen, flag, flag)
        return Replay.empty(step, self.num_envs, rollouts * self.num_steps)

    def _improve(
        self, state: State, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> State:
        kept = rollout._asdict() | {"sample": rollout.extras}
        replay = state.memory.replay.including(Step(*(kept[name] for name in Step._fields)))
        before = state._replace(memory=state.memory._replace(replay=replay))
        after = self._descend(before, key, self.num_envs // rollout.valid.shape[1])
        # A mask, because a branch would be one anyway once trials have their own counters.
        stored = replay.filled * self._real_envs
        return trees.select(
            stored >= jnp.minimum(self.warmup_steps, self.buffer_size), after, before
        )

    def _descend(self, state: State, key: jax.Array, devices: int) -> State:
        weights, replay = state.weights, state.memory.replay
        vector, unravel = ravel_pytree(weights.params)
        unravel_critics = ravel_pytree(weights.params["critics"])[1]
        shape = self.num_steps * self.updates_per_step, self.batch_size
        steps_key, noise_key = jax.random.split(key)
        drawn = (
            replay.sample(steps_key, shape, self._real_envs, self.device_axis),
            jax.random.normal(noise_key, (*shape, 2, self._actions), jnp.float32),
        )

        def own_share(array: jax.Array) -> jax.Array:
            # Zeros even out the shares. They are not `valid`.
            size = -(-self.batch_size // devices)
            room = [(0, 0), (0, size * devices - self.batch_size)] + [(0, 0)] * (array.ndim - 2)
            return jax.lax.dynamic_slice_in_dim(jnp.pad(array, room), self._device * size, size, 1)

        def descend(carry: Any, drawn: Any) -> tuple[Any, jax.Array]:
            vector, optimiser, target_critics = carry
            now = weights._replace(params=unravel(vector))
            gradient, losses = self._gradient(now, unravel_critics(target_critics), drawn)
            direction, optimiser = self._direction.update(gradient, optimiser)
            vector -= state.learning_rate * direction
            critics = ravel_pytree(unravel(vector)["critics"])[0]
            target_critics = optax.incremental_update(critics, target_critics, self.tau)
            return (vector, optimiser, target_critics), losses

        (vector, optimiser, target_critics), losses = jax.lax.scan(
            descend,
            (vector, state.optimiser, state.memory.target_critics),
            jax.tree.map(own_share, drawn),
        )
        return state._replace(
            weights=weights._replace(params=unravel(vector)),
            optimiser=optimiser,
            losses=Losses(*losses.mean(axis=0)),
            memory=Memory(replay, target_critics),
        )

    def _gradient(
        self, weights: Weights, target_critics: Any, drawn: tuple[Step, jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
        """Of the mean loss over a minibatch's valid steps on all devices, and the losses."""

        count = len(drawn[1])
        size = self._tile_size(count)

        def sums_over(rows: jax.Array, counts: jax.Array) -> jax.Array:
            steps, noise = drawn if size == count else trees.take(drawn, rows)
            steps = steps._replace(valid=steps.valid & counts)
            targets = self.targets(weights, target_critics, steps, noise[:, 0])
            gradient, losses = jax.grad(
                lambda p: self.loss(weights._replace(params=p), steps, targets, noise[:, 1]),
                has_aux=True,
            )(weights.params)
            # One vector, so that the devices meet once.
            return ravel_pytree((gradient, losses, jnp.float32(steps.valid.sum())))[0]

        sums = self.sum_over_devices(tiles.sum_over_tiles(sums_over, jnp.arange(count), size))
        means = sums[:-1] / jnp.maximum(sums[-1], 1)
        return means[: -len(Losses._fields)], means[-len(Losses._fields) :]
