"""The best design so far for each set of targets. Every executor's search is booked here."""

import time
from typing import Any

import jax
import numpy as np

from rlexec_jax.loop.solving import Best, Effort
from rlexec_jax.problems.exact import batch_size
from rlexec_jax.problems.meters import HostMeter, Meter
from rlexec_jax.problems.targets import TargetSet, Verdict, satisfaction_quality

# The display's means are of this many sets, so that a step costs the same for any number.
_SETS_IN_MEANS = 4096


class Findings:
    def __init__(self, meter: Meter, wanted: TargetSet, limit: int) -> None:
        """`wanted` has a row for each set, and each set may take `limit` steps."""
        self.meter = meter
        self.problem = problem = meter.problem
        self.wanted = wanted
        self.limit = limit
        self.sets = sets = len(wanted.low)
        default = np.tile(problem.parameters.default, (sets, 1)).astype(np.float32)
        self.best = Best(default, np.full(sets, np.inf), np.zeros(sets))
        self.total = Effort(0, 0, 0, 0, 0.0)
        self.effort = Effort(*(np.full(sets, zero) for zero in self.total))
        self.attempts = 1
        """How many transitions one step of a set counts as."""
        self.solved = 0
        self._latest: np.ndarray | None = None
        """The design that the first set's search came to last."""
        self._started: tuple[float, float] | None = None

    def targets_of(self, sets: Any) -> TargetSet:
        return TargetSet(self.wanted.low[sets], self.wanted.high[sets])

    def is_open(self, sets: Any = ...) -> np.ndarray:
        """Neither satisfied nor out of steps."""
        return (self.best.miss[sets] > 0) & (self.effort.steps[sets] < self.limit)

    def offer(self, sets: np.ndarray, best: Best, effort: Effort, shared: bool = False) -> None:
        """Book a stretch of search. A set may stand several times, for attempts side by side.

        A claim to satisfy counts only once the exact evaluation agrees. `shared` says that all
        the sets judged the same evaluations.
        """
        order = np.argsort(best.miss, kind="stable")
        order = order[self.is_open(sets[order])]
        leaders = order[np.unique(sets[order], return_index=True)[1]]
        added = jax.tree.map(lambda rows: np.asarray(rows)[order], effort)
        added = added._replace(steps=added.steps * np.isin(order, leaders))
        for booked, amounts in zip(self.effort, added, strict=True):
            np.add.at(booked, sets[order], amounts)
        if shared:
            added = Effort(added.steps, *(amounts[:1] for amounts in added[1:]))
        self.total = Effort(*(a + b.sum().item() for a, b in zip(self.total, added, strict=True)))

        sets, best = sets[leaders], jax.tree.map(lambda rows: np.asarray(rows)[leaders], best)
        if (claims := best.miss == 0).any():
            best.miss[claims] = self.evaluate(sets[claims], best.design[claims], True)[2].miss
        if len(sets) and sets[0] == 0:
            self._latest = best.design[0]
        better = best.miss < self.best.miss[sets]
        for kept, found in zip(self.best, best, strict=True):
            kept[sets[better]] = found[better]
        self.solved += int((best.miss == 0).sum())

    def evaluate(
        self, sets: Any, designs: np.ndarray, confirming: bool = False
    ) -> tuple[np.ndarray, dict[str, np.ndarray], Verdict]:
        """The designs as they are printed, their exact measurements, and the verdicts on those."""
        problem = self.problem
        printed = problem.parameters.as_printed(designs)
        measure = self.meter.confirm if confirming else self.meter.recall
        measured = measure(printed, min(batch_size(self.sets), 64))
        return printed, measured, problem.judge_exactly(self.targets_of(sets), measured)

    def first_targets(self) -> dict[str, dict[str, Any]]:
        """The first set's targets, each with its current and its best design's measurement."""
        best, twice = self.best.design[0], np.zeros(2, int)
        designs = np.stack([best if self._latest is None else self._latest, best])
        at_corners = self.problem.targeted(self.evaluate(twice, designs)[1], np)
        shown = {}
        for name, row in self.problem.targets.standings(self.targets_of(twice), at_corners).items():
            values = dict(zip(("current", "best"), row.pop("measured"), strict=True))
            values |= {key: column[1] for key, column in row.items()}
            shown[name] = {key: value.tolist() for key, value in values.items()}
        return shown

    def figures(self, compile_seconds: float) -> dict[str, Any]:
        """For the display. The rate counts from the first call, and leaves compiling out."""
        self._started = self._started or (time.perf_counter(), compile_seconds)
        seconds = time.perf_counter() - self._started[0] - (compile_seconds - self._started[1])
        host = self.meter.simulator if isinstance(self.meter, HostMeter) else None
        total, first = self.total, slice(_SETS_IN_MEANS)
        return {
            "steps": total.steps * self.attempts,
            "limit": self.limit * self.attempts if self.sets == 1 else None,
            "episodes": total.episodes,
            "failed_evaluations": host.failures if host else total.failed_evaluations,
            "mean_return": total.return_sum / total.episodes if total.episodes else None,
            "satisfaction_quality": float(satisfaction_quality(self.best.miss[first], np).mean()),
            "step_quality": float(self.best.step_quality[first].mean()),
            "steps_per_second": total.steps * self.attempts / seconds if seconds > 0 else 0.0,
            "sets": self.sets,
            "solved": self.solved,
        }
