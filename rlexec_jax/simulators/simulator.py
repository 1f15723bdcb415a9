"""A host world behind its cache, its budget and its pool of workers."""

import contextlib
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from rlexec_jax.core.errors import Interrupted, OutOfEvaluations, WorldFailed, suggestion
from rlexec_jax.simulators.cache import Cache
from rlexec_jax.simulators.files import Watch
from rlexec_jax.simulators.pool import Outcome, Pool
from rlexec_jax.simulators.world import HostWorld, decode
from rlexec_jax.simulators.world import Inputs as Inputs
from rlexec_jax.simulators.world import Measured as Measured

# Failures in a row that end the run: before any call has worked, and after.
_FAILURES_AT_FIRST = 20
_FAILURES_LATER = 500
_FAILURES_PER_TIMEOUT = 4
# A crash or a timeout may be chance, but a design that always hangs must not eat the run.
_MOST_TRIES = 3


class Simulator:
    """For one thread at a time. A failed call gives None."""

    def __init__(
        self,
        world: HostWorld,
        cache: Path,
        *,
        workers: int | None,
        timeout: float,
        budget: int,
        required: Iterable[str],
        should_stop: Callable[[], bool],
        on_progress: Callable[[int, int], None],
    ) -> None:
        self.world = world
        self.calls = 0
        self.failures = 0
        self.last_error: str | None = None
        self._budget = budget
        self._required = tuple(required)
        self._should_stop = should_stop
        self._on_progress = on_progress
        self._cache = Cache(cache)
        self._pool = Pool(world, workers, timeout)
        self._watch = Watch(world.files)
        self._refreshed: set[bytes] = set()
        self._failed_tries: Counter[bytes] = Counter()
        self._has_worked = False
        self._streak: list[bytes] = []
        self._doubt = 0

    @property
    def remaining(self) -> int:
        return self._budget - self.calls

    @property
    def cache_problem(self) -> str | None:
        """Why this run's results are not kept, if they are not."""
        return self._cache.problem

    def known(self, inputs: Sequence[Inputs]) -> list[Measured | None]:
        keys = list(map(self._key, inputs))
        found = self._look_up(keys)
        return [found.get(key) for key in keys]

    def evaluate(self, inputs: Sequence[Inputs], fresh: bool = False) -> list[Measured | None]:
        """`fresh` goes past the cache, unless this simulator has already done so for the input."""
        keys = list(map(self._key, inputs))
        calls = dict(zip(keys, inputs, strict=True))
        found = self._look_up([key for key in calls if not fresh or key in self._refreshed])
        wanted = [key for key in calls if key not in found and self._is_worth_a_try(key)]
        affordable = wanted[: self.remaining]
        if affordable:
            found |= self._call(affordable, [calls[key] for key in affordable], fresh)
        if len(affordable) < len(wanted):
            raise OutOfEvaluations(f"all {self._budget:,} evaluations are used")
        return [found.get(key) for key in keys]

    def close(self) -> None:
        self._pool.close()
        self._cache.close()

    def _key(self, inputs: Inputs) -> bytes:
        text = json.dumps([self.world.fingerprint, sorted(inputs.items())])
        return hashlib.blake2b(text.encode(), digest_size=16).digest()

    def _look_up(self, keys: Sequence[bytes]) -> dict[bytes, Measured]:
        found = self._decoded(self._cache.get(keys).items())
        self._has_worked = self._has_worked or not all(map(self._fault, found.values()))
        return found

    def _decoded(self, records: Iterable[tuple[bytes, bytes]]) -> dict[bytes, Measured]:
        results = ((key, self.world.present(decode(record))) for key, record in records)
        return {key: measured for key, measured in results if measured is not None}

    def _is_worth_a_try(self, key: bytes) -> bool:
        return self._failed_tries[key] < _MOST_TRIES or not self._has_worked

    def _patience(self) -> int:
        """How many more failures it takes to end the run."""
        return max(0, (_FAILURES_LATER if self._has_worked else _FAILURES_AT_FIRST) - self._doubt)

    def _call(self, keys: list[bytes], calls: list[Inputs], fresh: bool) -> dict[bytes, Measured]:
        found: dict[bytes, Measured] = {}
        self._check_for_a_stop()
        # Failures are often quick, so the calls in hand are heard before the world is given up.
        with contextlib.closing(self._pool.run(calls, fresh, self._patience)) as arrivals:
            for outcomes in arrivals:
                if outcomes:
                    found |= self._take(keys, outcomes)
                    self._on_progress(self.calls, self.failures)
                self._refreshed.update(keys[o.position] for o in outcomes if fresh and o.record)
                self._check_for_a_stop()
        if not self._patience():
            raise self._give_up()
        return found

    def _check_for_a_stop(self) -> None:
        if self._should_stop():
            raise Interrupted

    def _take(self, keys: list[bytes], outcomes: list[Outcome]) -> dict[bytes, Measured]:
        if changed := self._watch.changed():
            raise WorldFailed(f"{changed} changed during the run; run it again")
        records = [(keys[one.position], one.record) for one in outcomes if one.record]
        self._cache.put(records)
        found = self._decoded(records)
        for outcome in outcomes:
            key = keys[outcome.position]
            self._count(key, outcome, found.get(key))
        return found

    def _count(self, key: bytes, outcome: Outcome, measured: Measured | None) -> None:
        self.calls += 1
        fault = "" if measured is None else self._fault(measured)
        if measured is not None and not fault:
            self._has_worked, self._streak, self._doubt = True, [], 0
            return
        self.failures += 1
        self.last_error = "\n".join(filter(None, (fault, outcome.error)))
        self._doubt += _FAILURES_PER_TIMEOUT if outcome.timed_out else 1
        self._streak.append(key)
        if measured is None:
            self._failed_tries[key] += 1

    def _fault(self, measured: Measured) -> str:
        for name in self._required:
            if name not in measured:
                return f"it returned no number for {name!r}. {suggestion(name, measured)}"
            if not np.isfinite(measured[name]).all():
                return f"{name} is {'NaN' if np.isnan(measured[name]).any() else 'infinite'}"
        return ""

    def _give_up(self) -> WorldFailed:
        # These NaNs may be the fault of something that is mended before the next run.
        self._cache.forget(self._streak)
        which = "its last" if self._has_worked else "all of its"
        return WorldFailed(
            f"{self.world.name} failed on {which} {len(self._streak)} calls: {self.last_error}"
        )
