"""The agent. It is PPO until you edit it: each method is a pure JAX function of its arguments."""

from typing import Any

import jax

import rlexec_jax as rl


class Designer(rl.PPO):
    # A field is a key of the [agent] table. Declare one that decides shapes with `rl.static`.
    stride: float = 1.0
    """Scales every move in inference. Under 1 it approaches the targets with more care."""

    def compute_action(
        self, weights: Any, observation: Any, info: dict[str, Any], key: Any, greedy: bool
    ) -> tuple[Any, Any]:
        """For one environment: a move of each parameter, from -1 to 1, and extras for `learn`."""
        action, extras = super().compute_action(weights, observation, info, key, greedy)
        return (self.stride * action if greedy else action), extras

    def experience(self, state: Any, transition: rl.Transition) -> Any:
        """The agent's state after one step of all environments."""
        return super().experience(state, transition)

    def learn(self, state: Any, rollout: rl.Transition, key: jax.Array, progress: jax.Array) -> Any:
        """Its state after an update. `rollout` has the axes [time, environment]."""
        return super().learn(state, rollout, key, progress)
