"""Fitting the ensemble to samples of the world, and measuring its error."""

import math
from typing import Any

import jax
import numpy as np
from flax import struct

from rlexec_jax.core.errors import Interrupted
from rlexec_jax.executors.context import OptimizationContext
from rlexec_jax.executors.surrogate.samples import Samples
from rlexec_jax.executors.surrogate.scales import Warp
from rlexec_jax.networks import ensemble as networks
from rlexec_jax.networks.ensemble import Batches, Ensemble
from rlexec_jax.problems.exact import in_batches

# Batches are gathered on the host, so that no number of samples has a program of its own.
_BATCH = 128
_SMALL_BATCH = 32
_STEPS_AT_ONCE = 50
_ROWS_AT_ONCE = 256
_FEWEST_STEPS = 600
_STEPS_PER_SAMPLE = 4
_REFIT_STEPS = 200
_RATE = 1e-2
_REFIT_RATE = 3e-3
_NO_IDEA = 0.5
"""The error of a model that has not been tested, as a share of the spread."""


class Surrogate(struct.PyTreeNode):
    ensemble: Ensemble
    warp: Warp
    error: Any
    """For each element, on the warped scale: the mean error on samples that it had not seen."""

    def outputs(self, inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Warped measurements [member, ..., corner, element], and the mean logit of a failure."""
        outputs = networks.predict(self.ensemble, inputs)
        warped = outputs[..., :-1].reshape(*outputs.shape[:-1], -1, len(self.error))
        return warped, outputs[..., -1].mean(axis=0)


def untrained(context: OptimizationContext, samples: Samples) -> Surrogate:
    table, (_, corners, elements) = context.config.surrogate, samples.targeted.shape
    sizes = [samples.inputs.shape[1], *table.hidden, corners * elements]
    return Surrogate(
        networks.untrained(_random(context, samples), table.members, sizes),
        Warp.fitted(samples.targeted, context.problem.targets),
        np.full(elements, _NO_IDEA, np.float32),
    )


def fit(context: OptimizationContext, samples: Samples) -> Surrogate:
    steps = max(_FEWEST_STEPS, _STEPS_PER_SAMPLE * samples.size)
    return _descend(context, untrained(context, samples), samples, samples.size, steps, _RATE)


def refit(
    context: OptimizationContext, surrogate: Surrogate, samples: Samples, new: int
) -> Surrogate:
    """Go on from the weights at hand. Half of each batch is of the `new` and recent samples."""
    recent = max(new, min(samples.size // 4, _BATCH))
    return _descend(context, surrogate, samples, recent, _REFIT_STEPS + recent, _REFIT_RATE)


def error_on(surrogate: Surrogate, samples: Samples) -> np.ndarray:
    """For each element. Where the samples have no value, it is the surrogate's own."""
    errors = abs(_mean_outputs(surrogate, samples.inputs) - surrogate.warp.apply(samples.targeted))
    counts = np.isfinite(errors).sum(axis=(0, 1))
    mean = np.nansum(errors, axis=(0, 1)) / np.maximum(counts, 1)
    return np.where(counts > 0, mean, surrogate.error).astype(np.float32)


def _descend(
    context: OptimizationContext,
    surrogate: Surrogate,
    samples: Samples,
    recent: int,
    steps: int,
    rate: float,
) -> Surrogate:
    random, size = _random(context, samples), samples.size
    chunks = math.ceil(min(steps, context.config.surrogate.fit_steps) / _STEPS_AT_ONCE)
    course = np.linspace(0, 1, chunks * _STEPS_AT_ONCE, dtype=np.float32).reshape(chunks, -1)
    numbers = surrogate.warp.apply(samples.targeted).reshape(size, -1)
    batch = _BATCH if size > 2 * _BATCH else _SMALL_BATCH
    first_rows = np.resize([0, size - recent], batch)
    ensemble, moments = surrogate.ensemble, networks.first_moments(surrogate.ensemble)
    for done in course:
        if context.is_stop_requested():
            raise Interrupted
        rows = random.integers(first_rows, size, (_STEPS_AT_ONCE, batch))
        rates = rate * np.minimum(10 * done + 0.01, 1) * (1 - done)
        batches = Batches(samples.inputs[rows], numbers[rows], rates)
        ensemble, moments = jax.block_until_ready(networks.descend(ensemble, moments, batches))
    return surrogate.replace(ensemble=ensemble)


def _random(context: OptimizationContext, samples: Samples) -> np.random.Generator:
    return np.random.default_rng([context.config.seed, samples.size])


@jax.jit
def _mean(surrogate: Surrogate, inputs: jax.Array) -> jax.Array:
    return surrogate.outputs(inputs)[0].mean(axis=0)


def _mean_outputs(surrogate: Surrogate, inputs: np.ndarray) -> np.ndarray:
    return in_batches(lambda rows: _mean(surrogate, rows), _ROWS_AT_ONCE, inputs)
