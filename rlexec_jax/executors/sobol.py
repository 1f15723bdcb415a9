"""The `random` executor."""

import numpy as np

from rlexec_jax.executors.base import BaseExecutor
from rlexec_jax.executors.result import Result

# Sets judged in one step: each sees the same designs, which are evaluated once.
_MOST_SETS = 1024


class SobolExecutor(BaseExecutor):
    """Tries the default design, and then a scrambled Sobol sequence."""

    modes = ("infer",)

    def run(self) -> Result:
        from scipy.stats import qmc  # Slow to import.

        context = self.build_optimization_context()
        parameters, sets = context.problem.parameters, len(context.open_sets())
        usual = 1024 if sets <= 64 else 128
        wanted = context.config.executor.population or (
            2 * context.workers if context.config.on_host else usual
        )
        # The sequence is evenly spread in runs of a power of two.
        population = 1 << (wanted - 1).bit_length()
        sequence = qmc.Sobol(len(parameters), bits=64, rng=context.config.seed)
        positions = sequence.random(population)
        positions[0] = parameters.default_position
        size = min(sets, _MOST_SETS)
        while len(open_sets := context.open_sets()):
            for start in range(0, len(open_sets), size):
                context.step_world(positions, np.resize(open_sets[start : start + size], size))
            positions = sequence.random(population)
        return context.finish_search()
