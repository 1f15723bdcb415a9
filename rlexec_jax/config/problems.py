"""From the `[problem]` table to a problem, checked against what its world returns."""

import math
from typing import Any

import jax
import numpy as np

from rlexec_jax.config.host_worlds import HostServices, open_meter
from rlexec_jax.config.problem_schema import (
    MOST_TARGET_ELEMENTS,
    ParameterConfig,
    ProblemConfig,
    TargetConfig,
    share_of,
)
from rlexec_jax.config.references import resolve
from rlexec_jax.config.schema import Config
from rlexec_jax.config.validation import setting
from rlexec_jax.core.errors import BadInput, describe, suggestion
from rlexec_jax.problems.built_in import WORLDS
from rlexec_jax.problems.meters import Meter
from rlexec_jax.problems.parameters import Parameter, Parameters
from rlexec_jax.problems.problem import OnHost, Problem
from rlexec_jax.problems.targets import Target, Targets, TargetSet


def build_problem(config: Config) -> Problem:
    return build_meter(config).problem


def build_meter(config: Config, services: HostServices | None = None) -> Meter:
    """The problem, with the way to measure its designs. A world on the host needs `services`."""
    table = config.problem
    assert table is not None
    problem = _without_world(table)
    meter: Meter
    if table.on_host:
        if services is None:
            raise BadInput("problem.runs_on: a world on the host runs only under an executor")
        meter = open_meter(config, problem, services)
    else:
        world = resolve("problem.world", table.world, config.folder, WORLDS)
        if not callable(world):
            raise BadInput(f"{setting('problem.world', table.world)}: should be a function")
        meter = Meter(problem.replace(world=world))
    meter.problem = _with_targets(meter, table)
    return meter


def _without_world(table: ProblemConfig) -> Problem:
    named = dict(sorted(table.parameters.items()))
    optimized = [_parameter(n, p) for n, p in named.items() if p.value is None and not p.random]
    if not optimized:
        raise BadInput("problem.parameters: none is optimized; give one min and max, or choices")
    random = {name: np.array(p.random) for name, p in named.items() if p.random}
    fixed = {name: p.value for name, p in named.items() if p.value is not None}
    for name, ends in random.items():
        fixed[name] = ends.mean() if named[name].default is None else named[name].default
    corners = _corners(table, fixed)
    constants = {n: x for n, x in fixed.items() if isinstance(x, int | str) and n not in corners}
    return Problem(
        targets=None,  # type: ignore[arg-type]
        values={name: np.array(x, float) for name, x in fixed.items() if name not in constants},
        random=random,
        corners=corners,
        parameters=Parameters(tuple(optimized)),
        world=None,  # type: ignore[arg-type]
        constants=tuple(constants.items()),
    )


def _parameter(name: str, table: ParameterConfig) -> Parameter:
    choices = tuple(sorted(set(table.choices or ())))
    low, high = (choices[0], choices[-1]) if choices else (table.min, table.max)
    assert low is not None and high is not None
    variation = share_of(table.variation) or 0.0
    if table.step:
        on_grid = low + math.floor((high - low) / table.step + 1e-9) * table.step
        high = min(high, round(on_grid, Parameter(name, low, high, step=table.step).decimals))
    log = table.scale == "log"
    return Parameter(name, low, high, log, table.step, choices, table.default, variation)


def _corners(table: ProblemConfig, fixed: dict[str, Any]) -> dict[str, np.ndarray]:
    settable = {name: np.shape(x) for name, x in fixed.items() if not isinstance(x, bool | str)}
    corners: dict[str, np.ndarray] = {}
    for index, corner in enumerate(table.corners):
        for name, value in corner.items():
            subject = setting(f"problem.corners[{index}].{name}", value)
            if name not in settable:
                raise BadInput(
                    f"{subject}: a corner sets static or randomized numbers. "
                    f"{suggestion(name, settable)}"
                )
            unset = np.full((len(table.corners), *settable[name]), np.nan)
            corners.setdefault(name, unset)[index] = _shaped(value, settable[name], subject)
    return corners


def _shaped(value: Any, shape: tuple[int, ...], subject: str) -> np.ndarray:
    """One number stands for every element."""
    if np.shape(value) not in ((), shape):
        raise BadInput(f"{subject}: has shape {list(np.shape(value))}, but needs {list(shape)}")
    return np.full(shape, value, float)


def _measurement_shapes(problem: Problem, table: ProblemConfig) -> dict[str, tuple[int, ...]]:
    if isinstance(problem.world, OnHost):
        return dict(problem.world.shapes)
    subject = setting("problem.world", table.world)
    design = jax.ShapeDtypeStruct((len(problem.parameters),), np.float32)
    try:
        measured = jax.eval_shape(Problem.measure, problem, design)
    except KeyError as error:
        raise BadInput(
            f"{subject}: it reads {error}, which problem.parameters lacks. "
            f"{suggestion(str(error.args[0]), table.parameters)}"
        ) from error
    except Exception as error:
        raise BadInput(
            f"{subject} cannot be traced by JAX: {describe(error)}. "
            'For any other Python function, set problem.runs_on = "host".'
        ) from error
    return {name: array.shape[1:] for name, array in measured.items()}


def _with_targets(meter: Meter, table: ProblemConfig) -> Problem:
    problem = meter.problem
    shapes = _measurement_shapes(problem, table)
    for name in table.targets:
        if name not in shapes or 0 in shapes[name]:
            raise BadInput(
                f"problem.targets.{name}: the world does not return it. "
                f"{suggestion(name, (known for known in shapes if known != name))}"
            )
    if sum(math.prod(shapes[name]) for name in table.targets) > MOST_TARGET_ELEMENTS:
        raise BadInput(f"problem.targets: at most {MOST_TARGET_ELEMENTS:,} elements in all")
    each = [_target(name, table.targets[name], shapes[name]) for name in sorted(table.targets)]
    targets = jax.tree.map(
        lambda *parts: np.concatenate([part.ravel() for part in parts]),
        *(one.replace(each=()) for one in each),
    ).replace(each=tuple(one.each[0] for one in each))
    problem = meter.problem = problem.replace(targets=targets)
    if not any((side == 0).any() for side in targets.configured):
        return problem
    measured = meter.recall(problem.parameters.default[None], 1)
    size = np.abs(problem.targeted(measured, np)[0, 0])
    typical = np.where(np.isfinite(size) & (size > 0), size, 1.0)
    return problem.replace(targets=targets.replace(typical=typical))


def _target(name: str, table: TargetConfig, shape: tuple[int, ...]) -> Targets:
    def array(key: str, value: Any, absent: float = 0.0) -> np.ndarray:
        subject = setting(f"problem.targets.{name}.{key}", value)
        return _shaped(absent if value is None else value, shape, subject)

    kind: Any = "min" if table.max is None else "max" if table.min is None else "range"
    low, high = array("min", table.min, -np.inf), array("max", table.max, np.inf)
    if table.equals is not None:
        kind, low, high = "equals", array("equals", table.equals), array("equals", table.equals)
    if (low > high).any():
        raise BadInput(f"problem.targets.{name}: min = {table.min} is above max = {table.max}")
    ends = [TargetSet(low, high)] * 2
    if table.vary:
        first, second = (array("vary", end) for end in table.vary)
        if (first > second).any():
            subject = setting(f"problem.targets.{name}.vary", table.vary)
            raise BadInput(f"{subject}: the first end is above the second")
        # For a range it is the centre that varies.
        half = (high - low) / 2 if kind == "range" else 0
        ends = [
            TargetSet(low if kind == "max" else end - half, high if kind == "min" else end + half)
            for end in (first, second)
        ]
    share = share_of(table.tolerance)
    return Targets(
        configured=TargetSet(low, high),
        least=ends[0],
        most=ends[1],
        absolute_tolerance=array("tolerance", table.tolerance if share is None else None),
        relative_tolerance=array("tolerance", share),
        typical=np.ones(shape),
        each=(Target(name, kind, shape, bool(table.vary)),),
    )
