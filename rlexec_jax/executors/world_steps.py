"""`step_world`: how an executor with no agent evaluates designs."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlexec_jax.core.errors import suggestion
from rlexec_jax.executors.findings import Findings
from rlexec_jax.loop.solving import Best, Effort
from rlexec_jax.problems.meters import HostMeter
from rlexec_jax.problems.parameters import Parameters
from rlexec_jax.problems.problem import Problem
from rlexec_jax.problems.targets import TargetSet, satisfaction_quality


class Evaluation(NamedTuple):
    """Each array has the batch's shape, after an axis for the sets if those were named."""

    design: dict[str, jax.Array]
    """As evaluated: within the bounds and on the grids. Without an axis for sets if shared."""
    measurements: dict[str, jax.Array]
    """Shaped like `design`; then the corners, if there are any; then their own axes."""
    miss: np.ndarray
    """What to minimise: 0 when satisfied, and infinite for a failed evaluation."""
    satisfaction_quality: np.ndarray
    satisfied: np.ndarray
    targeted: np.ndarray
    """The targets' measurements: shaped like `design`, and then [corner, element]."""


def _designs(problem: Problem, points: Any, are_positions: bool, xp: Any) -> Any:
    """`points` is [set, design, parameter], or with no axis for sets if they all share it."""
    parameters, points = problem.parameters, points.astype(np.float32)
    designs = parameters.at(points, xp) if are_positions else parameters.nearest(points, xp)
    return designs.astype(np.float32)


def _judge(problem: Problem, designs: Any, measured: Any, wanted: TargetSet, xp: Any) -> Any:
    targeted = problem.targeted(measured, xp)
    batches = targeted.reshape(
        designs.shape[0] if designs.ndim == 3 else 1, -1, *targeted.shape[1:]
    )
    miss = problem.targets.judge(TargetSet(*(side[:, None] for side in wanted)), batches, xp).miss
    each = designs.reshape(*batches.shape[:2], -1)
    each = xp.broadcast_to(each, (*miss.shape, designs.shape[-1]))
    leaders = each[xp.arange(len(miss)), xp.argmin(miss, axis=1)]
    shaped = {
        name: x.reshape((*designs.shape[:-1], *x.shape[1 if problem.corners else 2 :]))
        for name, x in measured.items()
    }
    targeted = targeted.reshape(*designs.shape[:-1], *targeted.shape[1:])
    return problem.parameters.by_name(designs), shaped, (miss, leaders, targeted)


@functools.partial(jax.jit, static_argnames="are_positions")
def _on_device(problem: Problem, points: jax.Array, wanted: TargetSet, are_positions: bool) -> Any:
    designs = _designs(problem, points, are_positions, jnp)
    measured = jax.vmap(problem.measure)(designs.reshape(-1, designs.shape[-1]))
    return _judge(problem, designs, measured, wanted, jnp)


def _on_host(meter: HostMeter, points: Any, wanted: TargetSet, are_positions: bool) -> Any:
    problem = meter.problem
    designs = _designs(problem, np.asarray(points), are_positions, np)
    printed = problem.parameters.as_printed(designs.reshape(-1, designs.shape[-1]))
    measured = meter.measure_what_fits(printed)
    with np.errstate(all="ignore"):
        return _judge(problem, designs, measured, wanted, np)


class WorldSteps:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        if isinstance(findings.meter, HostMeter):
            self._evaluate = functools.partial(_on_host, findings.meter)
        else:
            self._evaluate = functools.partial(_on_device, jax.device_put(findings.problem))
        self._last_quality = np.zeros(findings.sets)

    def step(self, designs: Any, sets: Any) -> Evaluation:
        findings = self._findings
        are_positions = not isinstance(designs, Mapping)
        points = _points(findings.problem.parameters, designs)
        chosen = np.atleast_1d(findings.is_open().argmax() if sets is None else sets)
        own_batches = sets is not None and points.ndim == 3 and len(points) == len(chosen)
        if not (points.ndim <= 2 or own_batches) or chosen.ndim != 1:
            raise ValueError("step_world takes one design, a batch, or a batch for each of `sets`")
        design, measured, booked = self._evaluate(
            points, findings.targets_of(chosen), are_positions
        )
        miss, leaders, targeted = jax.device_get(booked)

        quality = satisfaction_quality(miss.min(axis=1), np)
        best = Best(leaders, miss.min(axis=1), quality - self._last_quality[chosen])
        self._last_quality[chosen] = quality
        one = np.ones(len(chosen), int)
        effort = Effort(one, 0 * one, miss.shape[1] * one, np.isinf(miss).sum(axis=1), 0.0 * one)
        findings.offer(chosen, best, effort, shared=not own_batches)

        # What the exact evaluation refuses is not satisfied, however close.
        miss = np.maximum(miss, np.float32(1e-9) * (findings.best.miss[chosen, None] > 0))
        batch = points.shape[int(own_batches) : -1]
        miss = miss.reshape(batch if sets is None else (len(chosen), *batch))
        return Evaluation(
            design, measured, miss, satisfaction_quality(miss, np), miss == 0, targeted
        )


def _points(parameters: Parameters, designs: Any) -> Any:
    if not isinstance(designs, Mapping):
        points = designs if isinstance(designs, jax.Array) else np.asarray(designs, np.float32)
        if points.shape[-1:] != (len(parameters),) or not points.size:
            raise ValueError(f"positions need a last axis of {len(parameters)}, not {points.shape}")
        return points
    values = parameters.by_name(parameters.default)
    for name in designs.keys() - values.keys():
        raise ValueError(f"{name!r} is not an optimized parameter. {suggestion(name, values)}")
    columns = np.broadcast_arrays(*(values | dict(designs)).values())
    return np.stack(columns, axis=-1, dtype=np.float32)
