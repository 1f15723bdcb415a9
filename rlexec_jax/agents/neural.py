"""What the built-in agents share: networks on normalised observations, and scaled rewards."""

from typing import Annotated, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from pydantic import Field, NonNegativeFloat

from rlexec_jax.agents import schedules
from rlexec_jax.agents.return_scale import ReturnScale, discounted_returns
from rlexec_jax.core import tiles
from rlexec_jax.core.agent import Agent, PerEnvironment, Transition, static
from rlexec_jax.networks import columns, encoding, fused
from rlexec_jax.networks.activations import Activation
from rlexec_jax.networks.layout import Layout
from rlexec_jax.networks.mlp import Route, wants_float32

Fraction = Annotated[float, Field(ge=0, le=1)]
Size = Annotated[int, Field(ge=1, le=2**24)]
_LAYERS = Field(max_length=32)
# With this many, products are most of the work, and the rounding of each sample averages out.
_FEWEST_COARSE_SAMPLES = 1024


class Weights(NamedTuple):
    params: Any
    normaliser: encoding.Normaliser
    return_scale: ReturnScale
    exploration: jax.Array | None = None
    """The share of random actions, for an agent that takes some."""


class State(NamedTuple):
    weights: Weights
    optimiser: Any
    discounted_return: PerEnvironment
    losses: Any
    """A named tuple of the last update's metrics."""
    learning_rate: jax.Array
    memory: Any = None
    """What an agent that learns off-policy keeps besides."""


class NeuralAgent(Agent):
    """A subclass gives the network, the way to act, and `_improve`."""

    learning_rate: NonNegativeFloat = 1e-3
    """Adam's."""
    gamma: Fraction = 0.99
    """The discount."""
    num_steps: Size = static(64)
    """Steps of the batch in a rollout."""
    hidden: Annotated[tuple[Size, ...], _LAYERS] = static((64, 64))
    """The widths of each network's layers."""
    activation: Activation = static("relu")
    """Of the hidden layers."""
    conv: Annotated[tuple[tuple[Size, Size, Size], ...], _LAYERS] = static(())
    """Layers for images, each `[channels, kernel, stride]`."""
    learning_rate_schedule: schedules.Schedule = static("linear")
    """Linear and cosine fall to 0 at the step limit."""
    normalize_observations: bool = static(True)
    """By running mean and variance. Images are only scaled to [0, 1]."""
    normalize_rewards: bool = static(True)
    """By the root mean square of the discounted return."""

    architecture = ("hidden", "activation", "conv", "normalize_observations")

    @property
    def steps_per_update(self) -> int:
        return self.num_steps

    @property
    def network(self) -> nn.Module:
        raise NotImplementedError

    @property
    def _direction(self) -> optax.GradientTransformation:
        """The optimiser without its learning rate. It works on the parameters as one vector."""
        raise NotImplementedError

    def weights(self, state: State) -> Weights:
        return state.weights

    def with_weights(self, state: State, weights: Weights) -> State:
        return state._replace(weights=weights)

    def metrics(self, state: State) -> dict[str, jax.Array]:
        return state.losses._asdict() | {"learning_rate": state.learning_rate}

    def learn(
        self, state: State, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> State:
        weights = state.weights
        carried = state.discounted_return.rows
        if self.normalize_rewards:
            carried, returns = discounted_returns(carried, rollout, self.gamma, self._unroll)
            scale = weights.return_scale.including(returns, rollout.valid, self.sum_over_devices)
            weights = weights._replace(return_scale=scale)
        rate = self.learning_rate * schedules.factor(self.learning_rate_schedule, progress)
        state = state._replace(
            weights=weights, discounted_return=PerEnvironment(carried), learning_rate=rate
        )
        state = self._improve(state, rollout, key, progress)
        # Only now, so that the update saw the observations as the rollout's policy did.
        normaliser = encoding.update_normaliser(
            self.observation_space,
            weights.normaliser,
            rollout.observation,
            rollout.valid,
            self.sum_over_devices,
        )
        return state._replace(weights=state.weights._replace(normaliser=normaliser))

    def _improve(
        self, state: State, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> State:
        """The state after the gradient steps. Its return scale and learning rate are up to date."""
        raise NotImplementedError

    def _first_state(self, params: Any, losses: Any) -> State:
        """`losses` is the class of the metrics, which are NaN until the first update."""
        normaliser = encoding.new_normaliser(self.observation_space, self.normalize_observations)
        return State(
            weights=Weights(params, normaliser, ReturnScale.unknown()),
            optimiser=self._direction.init(ravel_pytree(params)[0]),
            discounted_return=PerEnvironment(jnp.zeros(self.num_envs, jnp.float32)),
            losses=losses(*[jnp.float32(jnp.nan)] * len(losses._fields)),
            learning_rate=jnp.float32(self.learning_rate),
        )

    def _first_params(self, key: jax.Array) -> Any:
        space = self.observation_space
        example = space.join(jnp.zeros(part.shape, part.dtype) for part in space.parts())
        encoded = encoding.encode(space, encoding.new_normaliser(space, False), example)
        return self.network.init(key, encoded)["params"]

    def _path_for(self, outputs: int) -> str:
        """`network_path`, if the widest perceptron has this many outputs."""
        # The kernel takes any number of inputs.
        sizes = (1, *self.hidden, outputs)
        return "fused" if self.fused and not fused.why_not(sizes, self.activation) else "xla"

    @property
    def _layout(self) -> Layout:
        route = self._route
        coarse = route == "columns" and self._coarse_gradients_pay
        return Layout(
            self.observation_space, self.hidden, self.activation, self.conv, route, coarse
        )

    @property
    def _route(self) -> Route:
        if self.network_path == "fused":
            return "fused"
        return "columns" if self.platform == "cpu" else "rows"

    @property
    def _coarse_gradients_pay(self) -> bool:
        enough = self._minibatch_size >= _FEWEST_COARSE_SAMPLES
        return enough and not wants_float32() and columns.bfloat16_pays()

    @property
    def _minibatch_size(self) -> int:
        """On all devices together, so that their number does not change the precision."""
        raise NotImplementedError

    def _tile_size(self, rows: int) -> int:
        return tiles.tile_size(rows, self.platform, self.hidden)

    @property
    def _unroll(self) -> int:
        """Steps that a sum over time takes at once. More, or a parallel scan, compiles slowly."""
        return 1 if self.platform == "cpu" else 8

    @property
    def _real_envs(self) -> int:
        return self.num_envs - self.padding

    @property
    def _device(self) -> jax.Array | int:
        return jax.lax.axis_index(self.device_axis) if self.device_axis else 0

    def _apply(self, weights: Weights, observation: Any, method: str, *more: Any) -> Any:
        encoded = encoding.encode(self.observation_space, weights.normaliser, observation)
        return self.network.apply({"params": weights.params}, encoded, *more, method=method)
