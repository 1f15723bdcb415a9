"""Learning from each rollout alone, in epochs of minibatches."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from pydantic import PositiveFloat

from rlexec_jax.agents import advantages
from rlexec_jax.agents.minibatches import minibatch_rows
from rlexec_jax.agents.neural import NeuralAgent, Size, State, Weights
from rlexec_jax.core import tiles, trees
from rlexec_jax.core.agent import Transition, static
from rlexec_jax.core.errors import BadInput
from rlexec_jax.networks import flags


class OnPolicyAgent(NeuralAgent):
    max_gradient_norm: PositiveFloat = 0.5
    """A longer gradient is scaled down to this."""
    num_epochs: Size = static(4)
    """Passes over each rollout."""
    num_minibatches: Size = static(8)
    """In a pass. It must divide `num_envs` times `num_steps`."""

    def samples(self, weights: Weights, rollout: Transition) -> Any:
        """What `loss` needs of each step, with the rollout's leading axes and its `valid`."""
        raise NotImplementedError

    def loss(self, weights: Weights, samples: Any, progress: jax.Array) -> tuple[jax.Array, Any]:
        """Each sample's loss, and its metrics."""
        raise NotImplementedError

    def splits_over(self, devices: int) -> bool:
        return self.num_envs // devices * self.num_steps % self.num_minibatches == 0

    @property
    def _direction(self) -> optax.GradientTransformation:
        return optax.chain(
            optax.clip_by_global_norm(self.max_gradient_norm), optax.scale_by_adam(eps=1e-5)
        )

    @property
    def _minibatch_size(self) -> int:
        return self._real_envs * self.num_steps // self.num_minibatches

    def _first_state(self, params: Any, losses: Any) -> State:
        if self._real_envs * self.num_steps % self.num_minibatches:
            raise BadInput(
                f"agent.num_minibatches = {self.num_minibatches}: must divide env.num_envs x "
                f"agent.num_steps = {self._real_envs} x {self.num_steps}"
            )
        return super()._first_state(params, losses)

    def _advantages(
        self,
        weights: Weights,
        rollout: Transition,
        values: jax.Array,
        value_of: Callable[[Any], jax.Array],
        decay: float,
    ) -> jax.Array:
        return advantages.generalised_advantages(
            rollout.reward / weights.return_scale.size,
            values,
            advantages.next_values(value_of, values, rollout, self.in_any_trial),
            rollout.terminated | rollout.truncated,
            rollout.valid,
            self.gamma,
            decay,
            self._unroll,
        )

    def _share_of_means(
        self, weights: Weights, samples: Any, progress: jax.Array
    ) -> tuple[jax.Array, Any]:
        """These samples' share of the minibatch's mean loss, and each one's of its metrics."""
        loss, metrics = jax.tree.map(
            lambda terms: jnp.where(samples.valid, terms, 0.0) * (1 / self._minibatch_size),
            self.loss(weights, samples, progress),
        )
        return loss.sum(), metrics

    def _improve(
        self, state: State, rollout: Transition, key: jax.Array, progress: jax.Array
    ) -> State:
        def descend(observation: Any) -> tuple[Any, Any, Any]:
            samples = self.samples(state.weights, rollout._replace(observation=observation))
            return self._descend(state, samples, key, progress)

        if self.platform == "cpu" and not self.conv and flags.may_be_flags(self.observation_space):
            params, optimiser, losses = flags.use_if_sparse(
                descend, rollout.observation, self.sum_over_devices, self.trials_axis
            )
        else:
            params, optimiser, losses = descend(rollout.observation)
        weights = state.weights._replace(params=params)
        return state._replace(weights=weights, optimiser=optimiser, losses=losses)

    def _descend(
        self, state: State, samples: Any, key: jax.Array, progress: jax.Array
    ) -> tuple[Any, Any, Any]:
        weights = state.weights
        vector, unravel = ravel_pytree(weights.params)
        shape = samples.valid.shape
        devices = self.num_envs // shape[1]
        rows = minibatch_rows(
            key, shape, self.num_epochs, self.num_minibatches, devices, self._device, self.padding
        )
        flat, size = trees.as_rows(samples), self._tile_size(rows.shape[1])

        def descend(carry: tuple[jax.Array, Any, Any], rows: jax.Array) -> tuple[Any, None]:
            vector, optimiser, sums = carry
            params = unravel(vector)

            def gradient_on(rows: jax.Array, counts: jax.Array) -> tuple[jax.Array, Any]:
                part = trees.take(flat, rows)
                part = part._replace(valid=part.valid & counts)
                gradient, losses = jax.grad(
                    lambda p: self._share_of_means(weights._replace(params=p), part, progress),
                    has_aux=True,
                )(params)
                return ravel_pytree(gradient)[0], losses

            gradient, losses = tiles.sum_over_tiles(gradient_on, rows, size)
            direction, optimiser = self._direction.update(
                self.sum_over_devices(gradient), optimiser
            )
            sums = jax.tree.map(jnp.add, sums, losses)
            return (vector - state.learning_rate * direction, optimiser, sums), None

        # Metrics are added up place by place: a total for each minibatch would be kernels more.
        zeros = jax.tree.map(lambda _: jnp.zeros(size, jnp.float32), state.losses)
        (vector, optimiser, sums), _ = jax.lax.scan(descend, (vector, state.optimiser, zeros), rows)
        losses = state.losses._make(self.sum_over_devices(jnp.stack(sums).sum(axis=1)) / len(rows))
        return unravel(vector), optimiser, losses
