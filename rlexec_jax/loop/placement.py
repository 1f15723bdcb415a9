"""Where a training run lives: environments split over devices, all else copied to each."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rlexec_jax.core.agent import Agent, PerEnvironment
from rlexec_jax.core.count import Count
from rlexec_jax.core.errors import BadInput
from rlexec_jax.loop import training
from rlexec_jax.loop.packing import Packed
from rlexec_jax.loop.pairing import Pairing
from rlexec_jax.loop.step import Batch

_AXIS = "environments"
# Under this many environments each, the devices wait for one another more than they work.
_FEWEST_ENVIRONMENTS = 8


@dataclass(frozen=True)
class Placement:
    devices: tuple[Any, ...]

    @classmethod
    def choose(cls, agent: Agent, requested: int | None = None) -> "Placement":
        """The requested number of devices, or else as many as pay off."""
        available = jax.local_devices()

        def possible(count: int) -> bool:
            return count == 1 or (agent.num_envs % count == 0 and agent.splits_over(count))

        if requested is None:
            most = max(1, min(len(available), agent.num_envs // _FEWEST_ENVIRONMENTS))
            requested = max(filter(possible, range(1, most + 1)))
        elif requested > len(available):
            raise BadInput(f"executor.devices = {requested}: JAX has only {len(available)}")
        elif not possible(requested):
            raise BadInput(
                f"executor.devices = {requested}: {type(agent).__name__} cannot split "
                f"{agent.num_envs} environments over that many"
            )
        return cls(tuple(available[:requested]))

    @property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (_AXIS,))

    def shardings(self, tree: Any) -> Any:
        """A sharding for each leaf."""
        return jax.tree.map(lambda spec: NamedSharding(self.mesh, spec), _specs(tree))

    def put(self, tree: Any) -> Any:
        return jax.device_put(tree, self.shardings(tree))

    def abstract(self, tree: Any) -> Any:
        """What `put` would return, as shapes to compile for."""
        return jax.tree.map(
            lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            tree,
            self.shardings(tree),
        )


def _specs(tree: Any) -> Any:
    def has_rows(node: Any) -> bool:
        return isinstance(node, Batch | PerEnvironment)

    def spec(node: Any) -> Any:
        split = PartitionSpec(_AXIS) if has_rows(node) else PartitionSpec()
        return jax.tree.map(lambda _: split, node)

    return jax.tree.map(spec, tree, is_leaf=has_rows)


def placed_chunk(
    pairing: Pairing,
    state: training.TrainingState,
    limit: Count,
    steps: jax.Array,
    placement: Placement,
    trace_rows: int,
) -> tuple[training.TrainingState, Packed]:
    """`training.chunk`, with each device on its share. The first device's summary is the run's."""
    if len(placement.devices) == 1:
        return training.chunk(pairing, state, limit, steps, trace_rows)
    inputs = pairing.with_agent(device_axis=_AXIS), state, limit, steps

    # An empty array that enters `shard_map` crashes XLA's compiler. So the jit keeps constants
    # inside, and the arguments' empty arrays cross with one element.
    @jax.jit
    def chunk(*filled: Any) -> tuple[training.TrainingState, Packed]:
        pairing, state, limit, steps = _emptied(filled, inputs)
        return _filled(training.chunk(pairing, state, limit, steps, trace_rows))

    everywhere = PartitionSpec()
    reached, summary = jax.shard_map(
        chunk,
        mesh=placement.mesh,
        in_specs=(everywhere, _specs(state), everywhere, everywhere),
        out_specs=(_specs(state), everywhere),
        # The check would refuse ordinary `cond` and `scan` in users' environments. Without it
        # JAX sums no gradient by itself: agents call `sum_over_devices`.
        check_vma=False,
    )(*_filled(inputs))
    return _emptied(reached, state), summary


def _filled(tree: Any) -> Any:
    return jax.tree.map(
        lambda x: x if x.size else jnp.zeros([n or 1 for n in x.shape], x.dtype), tree
    )


def _emptied(tree: Any, like: Any) -> Any:
    return jax.tree.map(
        lambda x, y: x if y.size else x[tuple(slice(None if n else 0) for n in y.shape)], tree, like
    )
