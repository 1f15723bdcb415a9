"""The ensemble in the place of a host world, so that an agent trains at the device's speed."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from rlexec_jax.executors.context import OptimizationContext
from rlexec_jax.executors.surrogate import sampling
from rlexec_jax.executors.surrogate.fitting import Surrogate
from rlexec_jax.executors.surrogate.saved import load
from rlexec_jax.executors.surrogate.scales import default_shares, position_of
from rlexec_jax.problems.problem import Problem


class StandIn(struct.PyTreeNode):
    surrogate: Surrogate

    def measure(
        self, problem: Problem, design: jax.Array, random: jax.Array | None
    ) -> dict[str, jax.Array]:
        """The targeted measurements [corner, *shape]; NaN where the world is likely to fail."""
        shares = default_shares(problem, jnp) if random is None else random
        inputs = jnp.concatenate([position_of(problem.parameters, design), shares])
        members, failure = self.surrogate.outputs(inputs.astype(jnp.float32))
        targeted = jnp.where(failure > 0, jnp.nan, self.surrogate.warp.undo(members.mean(axis=0)))
        return problem.targets.by_name(targeted.astype(design.dtype))


def stand_in_for(context: OptimizationContext) -> tuple[StandIn, dict[str, Any]]:
    """The model's ensemble, trained first if need be, and its keys for the result."""
    sampling.require_small_enough(context)
    saved = sampling.train(context, load(context))
    # The agent's run counts its own.
    context.update_display(steps=0, limit=None, failed_evaluations=0)
    return StandIn(saved.surrogate), sampling.details_of(context, saved)
