"""What the host reads after a chunk."""

from typing import Any, NamedTuple

import jax

from rlexec_jax.core.count import Count
from rlexec_jax.loop.trace import Trace


class Totals(NamedTuple):
    steps: Count
    """Steps of the batch."""
    episodes: Count
    failed_evaluations: Count

    @classmethod
    def zero(cls) -> "Totals":
        return cls(Count.of(0), Count.of(0), Count.of(0))

    def plus(self, steps: jax.Array, episodes: jax.Array, failed: jax.Array) -> "Totals":
        return Totals(
            self.steps.plus(steps),
            self.episodes.plus(episodes),
            self.failed_evaluations.plus(failed),
        )


class Summary(NamedTuple):
    totals: Totals
    satisfaction_quality: jax.Array
    step_quality: jax.Array
    mean_return: jax.Array
    halted: jax.Array
    """The device ended the run: training diverged, inference succeeded, or `eval` is complete."""
    metrics: dict[str, Any]
    trace: Trace | None
