"""How the host measures designs: by the world on the device, or by a simulator's workers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from rlexec_jax.core.errors import Interrupted, OutOfEvaluations, WorldFailed
from rlexec_jax.problems import exact
from rlexec_jax.problems.problem import OnHost, Problem
from rlexec_jax.problems.targets import TargetSet
from rlexec_jax.simulators.simulator import Simulator

Measurements = dict[str, np.ndarray]
"""Each is [design, corner, ...], and NaN where a call failed."""
# Fresh draws of what is hidden, for one design and for each of several.
_DRAWS = 100, 20
_FEWEST_DRAWS = 10


class Meter:
    """For a world on the device. Designs are float64, as they are printed."""

    exhausted = False
    """Whether a call was refused for `maximum_evaluations`."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @property
    def calls_left(self) -> int:
        return 2**62

    def measure(self, designs: np.ndarray, hidden: np.ndarray | None = None) -> Measurements:
        return exact.measure_exactly(self.problem, designs, exact.batch_size(len(designs)), hidden)

    def recall(self, designs: np.ndarray, size: int) -> Measurements:
        """Of designs that were measured before, taking `size` at a time."""
        return exact.measure_exactly(self.problem, designs, size)

    def confirm(self, designs: np.ndarray, size: int) -> Measurements:
        return self.recall(designs, size)

    def share_holding(self, designs: np.ndarray, wanted: TargetSet, seed: np.ndarray) -> Any:
        return exact.share_holding(self.problem, designs.astype(np.float32), wanted, seed)


class HostMeter(Meter):
    """For a world on the host. It is also the host's side of the problem's environment."""

    has_state = False

    def __init__(self, problem: Problem, simulator: Simulator, world: Any, workers: int) -> None:
        super().__init__(problem)
        self.simulator = simulator
        self.world = world
        self.workers = workers

    @property
    def calls_left(self) -> int:
        return self.simulator.remaining

    def measure(self, designs: np.ndarray, hidden: np.ndarray | None = None) -> Measurements:
        return self._stack(self.call(self.inputs(designs, hidden)))

    def measure_what_fits(self, designs: np.ndarray) -> Measurements:
        """What a stop or the limit leaves out is NaN, so that the rest is not lost with it."""
        inputs, before = self.inputs(designs), self.simulator.calls
        try:
            return self._stack(self.call(inputs, reserve=self.problem.num_corners))
        except Interrupted:
            if self.simulator.calls == before:
                raise
            return self._stack(self.simulator.known(inputs))

    def recall(self, designs: np.ndarray, size: int) -> Measurements:
        return self._stack(self.simulator.known(self.inputs(designs)))

    def confirm(self, designs: np.ndarray, size: int) -> Measurements:
        """Past the cache. A design that cannot be confirmed is not satisfied."""
        inputs, corners = self.inputs(designs), self.problem.num_corners
        results: list[Any] = []
        # Repeats cost nothing, so more may fit than seemed to.
        while some := inputs[len(results) :][: self.calls_left // corners * corners]:
            try:
                results += self.simulator.evaluate(some, fresh=True)
            except Interrupted:
                break
        return self._stack(results + [None] * (len(inputs) - len(results)))

    def share_holding(self, designs: np.ndarray, wanted: TargetSet, seed: np.ndarray) -> Any:
        """None if too few calls are left to tell."""
        problem, sets = self.problem, len(designs)
        draws = min(_DRAWS[sets > 1], self.calls_left // (sets * problem.num_corners))
        if draws < _FEWEST_DRAWS:
            return None
        hidden = np.random.default_rng(seed).random((draws, problem.num_hidden))
        try:
            measured = self.measure(designs.repeat(draws, axis=0), np.tile(hidden, (sets, 1)))
        except Interrupted:
            return None
        each = TargetSet(*(side.repeat(draws, axis=0) for side in wanted))
        verdict = problem.judge_exactly(each, measured)
        return verdict.satisfied.reshape(sets, draws).mean(axis=1)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def step(self, requests: Any, rows: np.ndarray) -> Measurements:
        problem, size = self.problem, len(requests[0])
        designs, hidden = jax.tree.map(lambda array: array[rows], requests)
        inputs = self.inputs(problem.parameters.as_printed(designs), hidden)
        measured = self._stack(self.call(inputs, reserve=problem.num_corners))
        answers = {}
        for target in problem.targets.each:
            found = measured[target.name]
            answers[target.name] = np.full((size, *found.shape[1:]), np.nan, np.float32)
            with np.errstate(over="ignore"):
                answers[target.name][rows] = found
        return answers

    reset = step

    def inputs(self, designs: np.ndarray, hidden: np.ndarray | None = None) -> list[dict[str, Any]]:
        """The arguments of the world's calls: each design at each corner, in plain Python."""
        problem, calls = self.problem, []
        whole = [p.name for p in problem.parameters.each if p.is_integer and not p.variation]
        for row, design in enumerate(designs):
            shares = None if hidden is None else hidden[row].astype(float)
            design, values = problem.conditions(design, shares, np)
            for index in range(problem.num_corners):
                corner = {name: x[index] for name, x in problem.corners.items()}
                inputs = problem.inputs(design, values, corner, np)
                call = {name: np.asarray(x).tolist() for name, x in inputs.items()}
                calls.append(call | {name: int(call[name]) for name in whole})
        return calls

    def call(self, inputs: list[dict[str, Any]], reserve: int = 0) -> list[Any]:
        """The simulator's results. `reserve` calls are kept back, to confirm a design with."""
        simulator = self.simulator
        results: list[Any] = []
        while len(results) < len(inputs):
            rest = inputs[len(results) :]
            room = simulator.remaining - reserve
            found = simulator.evaluate(rest[:room]) if room > 0 else simulator.known(rest)
            if room <= 0 and any(result is None for result in found):
                self.exhausted = True
                if simulator.failures == simulator.calls > 0:
                    raise WorldFailed(f"every call of the world failed: {simulator.last_error}")
                raise OutOfEvaluations
            results += found
        return results

    def _stack(self, results: Sequence[Mapping[str, np.ndarray] | None]) -> Measurements:
        world = self.problem.world
        assert isinstance(world, OnHost)
        stacked = {}
        for name, shape in world.shapes:
            array = np.full((len(results), *shape), np.nan)
            for row, result in enumerate(results):
                if result and name in result and result[name].shape == shape:
                    array[row] = result[name]
            corners = self.problem.num_corners
            stacked[name] = array.reshape(len(results) // corners, corners, *shape)
        return stacked
