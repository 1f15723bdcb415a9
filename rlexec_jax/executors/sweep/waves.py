"""A wave: as many trials of a group as the devices take at once."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlexec_jax.config.schema import Config
from rlexec_jax.core import trees
from rlexec_jax.core.count import Count
from rlexec_jax.executors import hosts, pacing
from rlexec_jax.executors.compiling import compile_all, jitted, tracing
from rlexec_jax.executors.memory import bytes_needed, free_memory, require_memory, size_in_bytes
from rlexec_jax.executors.plan import checkpoint_items
from rlexec_jax.executors.sizes import describe_size
from rlexec_jax.executors.sweep.groups import Group, Setting
from rlexec_jax.loop import trials
from rlexec_jax.loop.placement import Placement, some_devices
from rlexec_jax.loop.summary import Summary
from rlexec_jax.loop.training import TrainingState

_first_states = jax.jit(trials.first_states, static_argnames="placement")
_evaluate = jax.jit(trials.evaluate, static_argnames="placement")
_first_evaluations = jax.jit(trials.first_evaluations, static_argnames=("size", "placement"))

# Environments on one device at once. More gain nothing, and a core's cache would not hold them.
_ENVIRONMENTS_PER_CORE = 64
_ENVIRONMENTS_PER_ACCELERATOR = 2**17


class WavePrograms:
    """A group's compiled programs. Each takes `width` trials."""

    def __init__(self, group: Group, config: Config, most_trials: int) -> None:
        self.group = group
        self._eval = config.eval
        assert config.sweep is not None
        most_trials = min(most_trials, config.sweep.wave or most_trials)
        usual = min(jax.device_count(), most_trials)
        self._placement = Placement(some_devices(config.executor.devices, usual))
        devices = self._placement.devices
        each = math.ceil(most_trials / len(devices))
        if not config.sweep.wave:
            on_cpu = devices[0].platform == "cpu"
            room = _ENVIRONMENTS_PER_CORE if on_cpu else _ENVIRONMENTS_PER_ACCELERATOR
            each = _even_share(each, room // group.num_envs)
        free = free_memory(devices) // len(devices)
        each = hosts.least(_even_share(each, free // (4 * size_in_bytes(group.shapes))))
        while (needed := self._compile(each * len(devices))) and each > 1:
            fitting = hosts.least(_even_share(each, each * free // needed))
            if fitting == each:
                break
            each = fitting
        require_memory(needed * len(devices), devices, describe_size(group.pairing))

    def _compile(self, width: int) -> int:
        """Returns the bytes that a device needs."""
        self.width, placement, table = width, self._placement, self._eval

        def stacked(tree: Any) -> Any:
            shapes = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct((width, *x.shape), x.dtype),
                jax.eval_shape(lambda x: x, tree),
            )
            return placement.abstract(trials.split(shapes)).rows

        group, seeds = self.group, stacked(np.zeros(2, np.uint32))
        pairings, states = stacked(group.pairing), stacked(group.shapes)
        limit, count = placement.abstract((Count.of(0), np.int32(0)))
        starts = functools.cache(
            lambda: _first_evaluations.trace(pairings, seeds, count, table.num_envs, placement)
        )

        chunk = jitted(trials.chunk, pacing.is_in_place(states), "placement")

        def evaluation() -> Any:
            acting = placement.abstract(trials.split(starts().out_info)).rows
            weights = group.pairing.agent.weights(states.agent)
            return _evaluate.lower(pairings, acting, weights, count, placement)

        with tracing(group.pairing.agent):
            self._chunk, self._first_states, self._first_evaluations, self._evaluate = compile_all(
                lambda: chunk.lower(pairings, states, limit, count, placement),
                lambda: _first_states.lower(pairings, seeds, placement),
                lambda: starts().lower(),
                evaluation,
                devices=len(placement.devices),
            )
        return bytes_needed(self._chunk) + bytes_needed(self._evaluate)

    def pairings(self, settings: Sequence[Setting]) -> Any:
        leaves = zip(*(setting.leaves for setting in settings), strict=True)
        stacked = [np.array(values, jnp.result_type(values[0])) for values in leaves]
        return self._put(trees.shaped_like(self.group.pairing, stacked))

    def first_states(self, pairings: Any, seeds: Sequence[np.ndarray]) -> TrainingState:
        states = self._first_states(pairings, self._put(np.stack(seeds)))
        # Each trace makes its own static fields, and the chunk was compiled for the group's.
        return trees.shaped_like(self.group.shapes, states)

    def train(
        self, pairings: Any, states: TrainingState, steps: int, should_stop: Callable[[], bool]
    ) -> Iterator[tuple[TrainingState, Summary]]:
        put, unit = self._placement.put, self.group.pairing.agent.steps_per_update
        limit = put(Count.of(self.group.limit))

        def advance(states: TrainingState, steps: int) -> Any:
            return self._chunk(pairings, states, limit, put(np.int32(steps)))

        return pacing.run_chunks(advance, states, steps, unit, 2**30, should_stop)

    def evaluate(
        self,
        pairings: Any,
        states: TrainingState,
        seeds: Sequence[np.ndarray],
        should_stop: Callable[[], bool],
    ) -> Summary | None:
        """The last summary, or None after a stop."""
        put, table = self._placement.put, self._eval
        weights = self.group.pairing.agent.weights(states.agent)

        def advance(acting: Any, steps: int) -> Any:
            return self._evaluate(pairings, acting, weights, put(np.int32(steps)))

        first = self._first_evaluations(
            pairings, self._put(np.stack(seeds)), put(np.int32(table.episodes))
        )
        last = None
        for _, last in pacing.run_chunks(
            advance, first, table.maximum_steps, 16, 2**30, should_stop
        ):
            if last.halted.all() or last.totals.steps.low.max() >= table.maximum_steps:
                return last
        return None

    def to_arrays(self, states: TrainingState, count: int) -> dict[str, dict[str, np.ndarray]]:
        """The first `count` trials' checkpoint items, each as arrays by name."""
        rows = jax.tree.map(lambda x: x[:count], trees.to_host(self._placement.gathered(states)))
        items = checkpoint_items(self.group.pairing, rows)
        return {item: trees.named_leaves(tree) for item, tree in items.items()}

    def from_arrays(self, each: Sequence[dict[str, dict[str, np.ndarray]]]) -> TrainingState:
        """The inverse, from each trial's own row."""
        stacked = jax.tree.map(lambda *rows: np.stack(rows), *each)

        def restore(item: str) -> Any:
            like = checkpoint_items(self.group.pairing, self.group.shapes)[item]
            leaves = [stacked[item][name] for name in trees.named_leaves(like)]
            return trees.from_host(trees.shaped_like(like, leaves), like)

        return self._put(restore("state")._replace(best=restore("best")))

    def _put(self, tree: Any) -> Any:
        """A wave that is not full is filled up with its own trials again."""
        filled = jax.tree.map(
            lambda x: x if len(x) == self.width else x[np.arange(self.width) % len(x)], tree
        )
        return self._placement.put(trials.split(filled)).rows


def _even_share(count: int, room: int) -> int:
    """The width that takes `count` in as few waves as `room` allows, all nearly full."""
    return math.ceil(count / math.ceil(count / max(room, 1)))
