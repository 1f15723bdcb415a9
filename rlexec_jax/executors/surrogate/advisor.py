"""Which design to try next for a set of targets, given a surrogate and the samples so far."""

import functools
import itertools

import jax
import numpy as np

from rlexec_jax.core.errors import Interrupted
from rlexec_jax.executors.context import OptimizationContext
from rlexec_jax.executors.surrogate import proposals
from rlexec_jax.executors.surrogate.fitting import Surrogate
from rlexec_jax.executors.surrogate.proposals import Query, with_shares
from rlexec_jax.executors.surrogate.samples import Samples
from rlexec_jax.executors.surrogate.scales import default_shares, snapped
from rlexec_jax.problems.exact import batch_size, in_batches
from rlexec_jax.problems.targets import TargetSet

REMEMBERED = 16
"""A set is corrected by this many of its latest tries, and by as many of the closest samples."""
_POOL = 4096
"""The closest samples are looked for among this many of the newest."""
_STARTS = 8
USUAL_RADIUS = 0.3
"""How far from the closest samples a search looks, as a share of each range."""
# As a share of how far the closest sample misses. There is none at a radius that explores.
_BLUR = 0.4
_EXPLORING = 0.6
_FAR = 1e3
"""Stands for an open side, on the warped scale."""
_SETS_AT_ONCE_ON_A_CPU = 8
_NUMBERS_AT_ONCE = 2**26


class Advisor:
    def __init__(self, context: OptimizationContext, sets: int, samples: Samples) -> None:
        self._context = context
        self._parameters = context.problem.parameters
        self._shares = default_shares(context.problem)
        self._random = np.random.default_rng([context.config.seed, samples.size, 1])
        self.samples = samples
        self._rows = {inputs.tobytes(): row for row, inputs in enumerate(samples.inputs)}
        each = _POOL * samples.targeted.shape[-1] + _STARTS * len(self._parameters) ** 2
        largest = _NUMBERS_AT_ONCE // each
        if jax.default_backend() == "cpu":
            largest = min(largest, _SETS_AT_ONCE_ON_A_CPU)
        self._size = min(batch_size(sets), largest)

    def add(self, positions: np.ndarray, targeted: np.ndarray) -> np.ndarray:
        """Returns their rows among the samples, which hold each design's latest answer."""
        inputs, first = with_shares(positions, self._shares, np), self.samples.size
        keys = [one.tobytes() for one in inputs]
        new = {key: index for index, key in enumerate(keys) if key not in self._rows}
        self._rows.update(zip(new, itertools.count(first)))
        indices = list(new.values())
        self.samples = self.samples.with_more(inputs[indices], targeted[indices])
        rows = np.array([self._rows[key] for key in keys])
        self.samples.targeted[rows] = np.where(np.isfinite(targeted), targeted, np.nan)
        return rows

    def advise(
        self, surrogate: Surrogate, wanted: TargetSet, tried: np.ndarray, radius: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each set a position, and the logarithm of its chance.

        `tried` has the rows of each set's latest tries, or -1. A sample that meets the targets is
        offered as it is, once; any other design is new, while the grids have new ones.
        """
        bounds = self._context.problem.targets.bounds(wanted, np)
        bounds = TargetSet(*(surrogate.warp.apply(side).clip(-_FAR, _FAR) for side in bounds))
        miss, closest = self._closest(surrogate, bounds)
        inputs = self.samples.inputs[closest[:, 0]]
        positions, shares = np.split(inputs, [len(self._parameters)], axis=1)
        met = (miss[:, 0] == 0) & (shares == self._shares).all(axis=1)
        chances = np.zeros(len(positions), np.float32)
        others = np.flatnonzero(~met | (tried == closest[:, :1]).any(axis=1))
        if len(others):
            search = functools.partial(self._search, surrogate)
            about = jax.tree.map(lambda rows: rows[others], (*bounds, closest, tried, radius))
            for row, *found in zip(others, *in_batches(search, self._size, *about), strict=True):
                positions[row], chances[row] = self._best_new(*found)
        return positions, chances

    def _closest(self, surrogate: Surrogate, bounds: TargetSet) -> tuple[np.ndarray, np.ndarray]:
        """Misses, and rows among the samples or -1."""
        first = max(self.samples.size - _POOL, 0)
        warped = surrogate.warp.apply(self.samples.targeted[first:])
        padding = ((0, _POOL - len(warped)), (0, 0), (0, 0))
        warped = np.pad(warped, padding, constant_values=np.nan)
        warped[np.isnan(warped)] = -np.inf
        ends = jax.device_put((warped.min(axis=1).T, warped.max(axis=1).T))
        look = functools.partial(proposals.closest, *ends, count=REMEMBERED)
        miss, rows = in_batches(lambda *sides: look(sides), self._size, *bounds)
        return miss, np.where(np.isfinite(miss), rows + first, -1)

    def _search(self, surrogate: Surrogate, *about: np.ndarray) -> tuple[jax.Array, jax.Array]:
        if self._context.is_stop_requested():
            raise Interrupted
        low, high, closest, tried, radius = about
        again = (tried[:, :, None] == closest[:, None]).any(axis=2)
        rows = np.concatenate([closest, np.where(again, -1, tried)], axis=1)
        near = self.samples.take(rows)
        warped = surrogate.warp.apply(near.targeted)
        miss = np.maximum(low[:, None] - warped[:, 0], warped[:, 0] - high[:, None]).clip(0)
        blur = np.nan_to_num(miss) * np.float32(_BLUR * (radius < _EXPLORING))[:, None, None]
        starts = self._starts(closest, radius)
        query = Query(low, high, near.inputs, warped, rows >= 0, starts, np.float32(radius), blur)
        return proposals.propose(surrogate, self._shares, query, self._parameters)

    def _starts(self, closest: np.ndarray, radius: np.ndarray) -> np.ndarray:
        """Half are the closest samples, and half are scattered around the very closest."""
        half = _STARTS // 2
        rows = closest[:, [*range(half), *[0] * half]]
        starts = self.samples.inputs[rows, : len(self._parameters)]
        scatter = radius[:, None] * np.repeat([0.05, 0.5], half)
        starts = starts + scatter[..., None] * self._random.uniform(-1, 1, starts.shape)
        return np.float32(starts.clip(0, 1))

    def _best_new(self, candidates: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, float]:
        order = np.argsort(-chances, kind="stable")
        candidates = snapped(self._parameters, candidates[order], np)
        if (index := self._first_new(candidates)) is not None:
            return candidates[index], chances[order[index]]
        # On grids every start may end at a design that is known, so look ever farther from there.
        reach = np.geomspace(0.01, 2, 512)[:, None]
        around = candidates[0] + reach * self._random.uniform(-1, 1, (512, candidates.shape[1]))
        around = snapped(self._parameters, around, np)
        return around[self._first_new(around) or 0], -np.inf

    def _first_new(self, positions: np.ndarray) -> int | None:
        inputs = enumerate(with_shares(positions, self._shares, np))
        return next((index for index, one in inputs if one.tobytes() not in self._rows), None)
