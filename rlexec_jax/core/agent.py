"""What the loop needs of an agent."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from rlexec_jax.core.spaces import Space


def static(default: Any = None, **options: Any) -> Any:
    """Mark a hyperparameter that decides shapes or code paths: changing it compiles anew."""
    return struct.field(pytree_node=False, default=default, **options)


class Transition(NamedTuple):
    """One step. Leading axes: [environment] in `experience`, [time, environment] in `learn`."""

    observation: Any
    action: Any
    """As the environment received it: inside the action space."""
    reward: jax.Array
    next_observation: Any
    """From before the reset, so it is the one to bootstrap from after a truncation."""
    terminated: jax.Array
    truncated: jax.Array
    valid: jax.Array
    """False where the environment gave NaN or infinity. Such a step ends its episode as
    `terminated`, holds zeros for the reward and the next observation, and teaches nothing."""
    extras: Any
    """The second result of `compute_action`."""


class PerEnvironment(NamedTuple):
    """Marks a part of an agent's state whose arrays have one row for each environment."""

    rows: Any


class Agent(struct.PyTreeNode):
    """A frozen set of hyperparameters, with pure methods over a state of its own.

    Declare hyperparameters as annotated fields; the `[agent]` table sets them. A plain field is
    traced, so changing it compiles nothing. The executor fills in the fields below.
    """

    observation_space: Space = static(kw_only=True)
    action_space: Space = static(kw_only=True)
    num_envs: int = static(1, kw_only=True)
    padding: int = static(0, kw_only=True)
    """How many of `num_envs`, the last, only even out the devices. No step of theirs is valid."""
    device_axis: str | None = static(kw_only=True)
    trials_axis: str | None = static(kw_only=True)
    platform: str = static("cpu", kw_only=True)
    fused: bool = static(False, kw_only=True)
    """Whether to use the fused GPU kernel for the networks that it covers."""
    fused_on_request: bool = static(False, kw_only=True)
    """Whether the user asked for it. Only then does it run what no GPU has checked."""

    architecture: ClassVar[tuple[str, ...]] = ()
    """The fields under which saved weights have their meaning. Loading refuses other values."""
    defaults_for_problems: ClassVar[dict[str, Any]] = {}
    """Defaults that replace the fields' own on a design problem."""
    default_num_envs: ClassVar[int | None] = None
    default_steps: ClassVar[int | None] = None
    """For a run that leaves these out. None leaves them to the executor."""

    @property
    def steps_per_update(self) -> int:
        """How many steps of the batch come before each call of `learn`."""
        return 1

    @property
    def network_path(self) -> str:
        """How the networks run, for the result: "fused" or "xla"."""
        return "xla"

    def init(self, key: jax.Array) -> Any:
        """The first state: any pytree of arrays."""
        return ()

    def compute_action(
        self, weights: Any, observation: Any, info: dict[str, Any], key: Any, greedy: bool
    ) -> tuple[Any, Any]:
        """`(action, extras)` for one environment. `greedy` is true in `infer` and `eval`."""
        raise NotImplementedError(f"{type(self).__name__} does not define compute_action")

    def experience(self, state: Any, transition: Transition) -> Any:
        """The state after seeing one step of the whole batch."""
        return state

    def learn(self, state: Any, rollout: Transition, key: jax.Array, progress: jax.Array) -> Any:
        """The state after an update. `progress` goes from 0 towards 1 over the run."""
        return state

    def metrics(self, state: Any) -> dict[str, jax.Array]:
        """Scalars for the metrics file."""
        return {}

    def weights(self, state: Any) -> Any:
        """The part of the state that `compute_action` receives and a later run starts from."""
        return state

    def with_weights(self, state: Any, weights: Any) -> Any:
        """A first state that holds saved weights. Override it together with `weights`."""
        return weights

    def draw_noise(self, key: jax.Array) -> Any:
        """What `compute_action` receives as `key`. A whole rollout's is drawn in one call."""
        return key

    def splits_over(self, devices: int) -> bool:
        """Whether the agent can learn with its environments split over this many devices."""
        return False

    def devices_that_pay(self, available: int) -> int:
        """With under 8 environments each, devices wait for one another more than they work."""
        return max(1, min(available, self.num_envs // 8))

    def sum_over_trials(self, count: Any) -> Any:
        """The total over a sweep's trials. A branch on it stays a branch under their `vmap`."""
        return jax.lax.psum(jnp.int32(count), self.trials_axis) if self.trials_axis else count

    def in_any_trial(self, condition: jax.Array) -> jax.Array:
        return self.sum_over_trials(condition) > 0

    def sum_over_devices[Tree](self, tree: Tree) -> Tree:
        """For agents that split: the total of a value that each device has for its own share."""
        return jax.lax.psum(tree, self.device_axis) if self.device_axis else tree
