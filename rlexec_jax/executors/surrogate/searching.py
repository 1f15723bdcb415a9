"""The loop of inference: ask the surrogate, try the design in the world, learn from the answer."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlexec_jax.executors.context import OptimizationContext
from rlexec_jax.executors.surrogate import fitting
from rlexec_jax.executors.surrogate.advisor import REMEMBERED, USUAL_RADIUS, Advisor
from rlexec_jax.executors.surrogate.samples import Samples
from rlexec_jax.executors.surrogate.sampling import sobol_points
from rlexec_jax.executors.surrogate.saved import Saved
from rlexec_jax.executors.surrogate.scales import snapped

_MOST_SETS_IN_A_STEP = 512
# A set has come closer when its miss falls by this share.
_PROGRESS = 0.01
# Sets whose next design has at least this chance go before all others.
_PROMISING = np.log(0.05)
# The ensemble is refitted after this many misses, or after this share of its samples if less.
_MOST_MISSES_UNLEARNED = 64
_SHARE_UNLEARNED = 0.05
# The first fit waits for this many samples that did not fail, but not for longer than that many.
_FEWEST_USABLE, _MOST_FIRST_SAMPLES = 4, 32
# A set's radius grows as it comes closer, and else shrinks; from the least it jumps to everywhere.
_GROWTH, _SHRINKAGE, _LEAST_RADIUS = 1.5, 0.75, 0.01
_DEVICE_BATCHES = (512, 64, 8, 1)


class Searcher:
    def __init__(self, context: OptimizationContext, saved: Saved | None) -> None:
        self._context = context
        sets = context.findings.sets
        self._advisor = Advisor(context, sets, saved.samples if saved else Samples.none(context))
        self._surrogate = saved.surrogate if saved else None
        self._fitted = self._fitted_anew = self._advisor.samples.size
        """How many samples there were at the last fit, and at the last one from no weights."""
        self._unlearned = 0
        self._tried = np.full((sets, REMEMBERED), -1, np.int32)
        self._record = np.full(sets, np.inf)
        self._stalled = np.zeros(sets, int)
        self._radius = np.full(sets, USUAL_RADIUS)
        self._next = np.zeros((sets, len(context.problem.parameters)), np.float32)
        self._chance = np.full(sets, np.nan)
        """The logarithm of the next design's chance, or NaN if there is no advice yet."""

    def run(self) -> None:
        """Until no set is left. A stop, or the end of the budget, raises `Interrupted`."""
        if self._surrogate is None:
            self._take_first_samples()
        while len(sets := self._sets_left()):
            self._learn()
            for batch in self._batches(self._choose(sets)):
                self._step(batch)

    def _sets_left(self) -> np.ndarray:
        sets = self._context.open_sets()
        return sets[self._stalled[sets] < self._context.config.surrogate.patience]

    def _affordable(self) -> int:
        """How many designs a step may try, if each were then to be confirmed."""
        return max(self._context.evaluations_left // (2 * self._context.problem.num_corners), 1)

    def _take_first_samples(self) -> None:
        """The default design, then enough for a plane through them; more while the world fails."""
        context, advisor = self._context, self._advisor
        parameters, drawn = context.problem.parameters, 0
        # By its values, the default design is exactly the one that is in the cache already.
        designs: Any = {name: [value] for name, value in context.default_design.items()}
        positions = snapped(parameters, parameters.default_position[None], np)
        count = min(len(parameters) + 1, max(self._affordable() // 2, 1))
        while len(sets := self._sets_left()[:_MOST_SETS_IN_A_STEP]):
            evaluation = context.step_world(designs, sets)
            advisor.add(positions, evaluation.targeted)
            self._note_progress(sets, evaluation.miss.min(axis=1))
            usable = (~advisor.samples.failed).sum()
            if drawn and usable >= (_FEWEST_USABLE if drawn < _MOST_FIRST_SAMPLES else 1):
                return
            points = sobol_points(context, len(parameters), drawn, count)
            designs = positions = snapped(parameters, points, np)
            drawn += count

    def _learn(self) -> None:
        context, samples, surrogate = self._context, self._advisor.samples, self._surrogate
        due = min(_SHARE_UNLEARNED * self._fitted, _MOST_MISSES_UNLEARNED)
        if surrogate and (self._unlearned < due or samples.size == self._fitted):
            return
        new, error = samples.take(slice(self._fitted, None)), None
        if surrogate:
            # The new samples are still held out, and lie where the search is.
            weight = new.size / (new.size + 3)
            error = weight * fitting.error_on(surrogate, new) + (1 - weight) * surrogate.error
        if surrogate is None or samples.size >= 2 * self._fitted_anew:
            surrogate, self._fitted_anew = fitting.fit(context, samples), samples.size
        else:
            surrogate = fitting.refit(context, surrogate, samples, new.size)
        self._surrogate = surrogate if error is None else surrogate.replace(error=error)
        self._fitted, self._unlearned = samples.size, 0

    def _choose(self, sets: np.ndarray) -> np.ndarray:
        """The sets for the next step. Those that look hopeless wait, and then take turns."""
        assert self._surrogate is not None
        findings, advisor = self._context.findings, self._advisor
        # Few while little is known, since each answer improves the advice for all the others.
        count = min(max(advisor.samples.size // 8, 1), _MOST_SETS_IN_A_STEP, self._affordable())
        promising = ~(self._chance[sets] < _PROMISING)
        if others_may_wait := len(sets) > 1 and promising.any():
            sets = sets[promising]
        sets = sets[np.argsort(findings.effort.steps[sets], kind="stable")[:count]]
        self._next[sets], self._chance[sets] = advisor.advise(
            self._surrogate, findings.targets_of(sets), self._tried[sets], self._radius[sets]
        )
        return sets[self._chance[sets] >= _PROMISING] if others_may_wait else sets

    def _batches(self, sets: np.ndarray) -> Iterator[np.ndarray]:
        """A world on the device compiles for each size of batch, so it gets few sizes."""
        while len(sets):
            size = next(size for size in _DEVICE_BATCHES if size <= len(sets))
            batch, sets = np.split(sets, [len(sets) if self._context.config.on_host else size])
            yield batch

    def _step(self, sets: np.ndarray) -> None:
        positions = self._next[sets]
        evaluation = self._context.step_world(positions[:, None], sets)
        rows = self._advisor.add(positions, evaluation.targeted[:, 0])
        self._tried[sets] = np.column_stack([rows, self._tried[sets, :-1]])
        self._unlearned += int((~evaluation.satisfied).sum())
        self._note_progress(sets, evaluation.miss[:, 0])
        radius = self._radius[sets]
        grown = np.maximum(np.minimum(_GROWTH * radius, USUAL_RADIUS), radius)
        radius = np.where(self._stalled[sets], _SHRINKAGE * radius, grown)
        self._radius[sets] = np.where(radius < _LEAST_RADIUS, 1, radius)

    def _note_progress(self, sets: np.ndarray, miss: np.ndarray) -> None:
        closer = miss < (1 - _PROGRESS) * self._record[sets]
        self._record[sets[closer]] = miss[closer]
        self._stalled[sets] = np.where(closer, 0, self._stalled[sets] + 1)
