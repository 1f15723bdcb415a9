"""The loop for a simulator on the host: Python calls the pieces that the device's loop scans."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlexec_jax.core.count import Count
from rlexec_jax.core.errors import Interrupted
from rlexec_jax.core.host import HostSide, answering, request_of
from rlexec_jax.loop import acting, step, training
from rlexec_jax.loop.packing import Packed
from rlexec_jax.loop.pairing import Pairing
from rlexec_jax.loop.starts import Origin, draw_start
from rlexec_jax.loop.trace import Trace, empty_trace, extend


class _Proposal(NamedTuple):
    action: Any
    extras: Any
    step_key: jax.Array


class _Idle(NamedTuple):
    """Gives answers of the right shapes, and calls nothing."""

    side: HostSide
    has_state: bool = False

    def reset(self, requests: Any, rows: np.ndarray) -> Any:
        return self.side.reset(requests, rows[:0])

    def step(self, requests: Any, rows: np.ndarray) -> Any:
        return self.side.step(requests, rows[:0])


class HostDriver:
    """Its chunks are those of `training` and `acting`. One that is interrupted ends early."""

    def __init__(self, side: HostSide, should_stop: Callable[[], bool], trace_rows: int) -> None:
        self.side = side
        self._should_stop = should_stop
        self._trace_rows = trace_rows

    def begin(self, pairing: Pairing, batch: step.Batch) -> step.Batch:
        """Start the episode that each environment is in."""
        requests = jax.device_get(_reset_requests(pairing, batch.origin, batch.episodes_ended))
        everyone = np.arange(len(batch.episodes_ended))
        return _begun(pairing, batch, self.side.reset(requests, everyone))

    def rehearse(self, pairing: Pairing, state: training.TrainingState, limit: Count) -> None:
        """Compile the pieces of training, by a step that is thrown away."""
        idle = HostDriver(_Idle(self.side), self._should_stop, self._trace_rows)
        idle.train(pairing, state, limit, 1)

    def train(
        self, pairing: Pairing, state: training.TrainingState, limit: Count, steps: int
    ) -> tuple[training.TrainingState, Packed]:
        size, trace = pairing.agent.steps_per_update, empty_trace(self._trace_rows)
        for taken in range(0, steps, size):
            length = min(steps - taken, size)
            try:
                rolled = self._roll_out(pairing, state, length)
            except Interrupted:
                break
            state, trace = _update(pairing, state, rolled, limit, length, trace, taken)
            if state.diverged:
                break
        return state, _training_summary(pairing, state, trace)

    def act(
        self, pairing: Pairing, state: acting.ActingState, weights: Any, steps: int
    ) -> tuple[acting.ActingState, Packed]:
        trace = empty_trace(self._trace_rows)
        for taken in range(steps):
            batch, draws = _draw(pairing, state.batch, 1)
            proposal, asked = _propose(pairing, weights, state.watcher, batch, draws, 0)
            if not np.any(asked[1]):
                break
            try:
                stepped, answers = self._simulate(pairing, state.watcher, batch, proposal, asked)
            except Interrupted:
                break
            state, trace = _observe(pairing, state, stepped, answers, trace, taken)
        return state, _acting_summary(pairing, state, trace)

    def _roll_out(
        self, pairing: Pairing, state: training.TrainingState, length: int
    ) -> training.Rolled:
        size, agent_state, steps = pairing.agent.steps_per_update, state.agent, []
        batch, draws = _draw(pairing, state.batch, size)
        for time in range(length):
            weights = pairing.agent.weights(agent_state)
            proposal, asked = _propose(pairing, weights, None, batch, draws, time)
            stepped, answers = self._simulate(pairing, None, batch, proposal, asked)
            changes, batch = _experience(pairing, agent_state, stepped, answers)
            leaves, structure = jax.tree.flatten(agent_state)
            leaves = [changes.get(number, leaf) for number, leaf in enumerate(leaves)]
            agent_state = jax.tree.unflatten(structure, leaves)
            steps.append((stepped.transition, stepped.record))
        # The steps that fill up a last, partial rollout are neither counted nor learned from.
        steps += steps[-1:] * (size - length)
        return training.Rolled(agent_state, batch, *jax.tree.map(lambda *x: np.stack(x), *steps))

    def _simulate(
        self, pairing: Pairing, watcher: Any, batch: step.Batch, proposal: _Proposal, asked: Any
    ) -> tuple[step.Stepped, Any]:
        """The step, and the answers for the starts that follow it."""
        if self._should_stop():
            raise Interrupted
        answers = _answer(self.side.step, *asked)
        stepped, asked = _settle(pairing, watcher, batch, proposal, answers)
        return stepped, _answer(self.side.reset, *asked)


def _answer(call: Callable[[Any, np.ndarray], Any], requests: Any, wanted: jax.Array) -> Any:
    return call(jax.tree.map(np.asarray, requests), np.flatnonzero(np.asarray(wanted)))


_draw = jax.jit(step.draw, static_argnums=2)
_training_summary = jax.jit(training.summary_of)
_acting_summary = jax.jit(acting.summary_of)


def _stepping(watcher: acting.Watcher | None, batch: step.Batch) -> jax.Array:
    size = len(batch.episodes_ended)
    return jnp.ones(size, bool) if watcher is None else watcher.stepping(size)


@jax.jit
def _propose(
    pairing: Pairing, weights: Any, watcher: Any, batch: step.Batch, draws: step.Draws, time: int
) -> tuple[_Proposal, tuple[Any, jax.Array]]:
    noise, key = jax.tree.map(lambda x: x[time], draws)
    action, extras = step.act(pairing, weights, batch, noise)
    request = functools.partial(request_of, pairing.step)
    requests = jax.vmap(request)(key, batch.episode.state, action)
    return _Proposal(action, extras, key), (requests, _stepping(watcher, batch))


@jax.jit
def _settle(
    pairing: Pairing, watcher: Any, batch: step.Batch, proposal: _Proposal, answers: Any
) -> tuple[step.Stepped, tuple[Any, jax.Array]]:
    action, extras, key = proposal
    outcome = jax.vmap(lambda answer, *rest: answering(answer, pairing.step, *rest))(
        answers, key, batch.episode.state, action
    )
    stepped = step.account(pairing, batch, action, extras, outcome)
    record, stepping = stepped.record, _stepping(watcher, batch)
    # An environment that was not simulated has done nothing.
    idle = ("terminated", "truncated", "succeeded", "failed_evaluations")
    record = record._replace(**{name: getattr(record, name) * stepping for name in idle})
    stepped, starting = stepped._replace(record=record), record.ended
    if watcher is not None:
        starting &= watcher.after(stepped).restarting(len(stepping))
    return stepped, (_reset_requests(pairing, batch.origin, batch.episodes_ended + 1), starting)


@jax.jit
def _reset_requests(pairing: Pairing, origin: Origin, episode: jax.Array) -> Any:
    return jax.vmap(functools.partial(request_of, draw_start, pairing))(origin, episode)


def _starts(pairing: Pairing, origin: Origin, episode: jax.Array, answers: Any) -> Any:
    return jax.vmap(lambda answer, *rest: answering(answer, draw_start, pairing, *rest))(
        answers, origin, episode
    )


def _restarted(pairing: Pairing, stepped: step.Stepped, answers: Any) -> step.Stepped:
    batch = stepped.batch
    starts = _starts(pairing, batch.origin, batch.episodes_ended + 1, answers)
    return step.restart(pairing, stepped, starts)


@jax.jit
def _begun(pairing: Pairing, batch: step.Batch, answers: Any) -> step.Batch:
    starts = _starts(pairing, batch.origin, batch.episodes_ended, answers)
    return batch._replace(episode=jax.vmap(step.begin)(starts))


@jax.jit
def _experience(
    pairing: Pairing, agent_state: Any, stepped: step.Stepped, answers: Any
) -> tuple[dict[int, jax.Array], step.Batch]:
    """Only the leaves that change: to return the others would copy them, a replay buffer too."""
    experienced = training.experience(pairing, agent_state, stepped.transition)
    pairs = zip(*map(jax.tree.leaves, (experienced, agent_state)), strict=True)
    changes = {number: new for number, (new, old) in enumerate(pairs) if new is not old}
    return changes, _restarted(pairing, stepped, answers).batch


@jax.jit
def _update(
    pairing: Pairing,
    state: training.TrainingState,
    rolled: training.Rolled,
    limit: Count,
    length: jax.Array,
    trace: Trace | None,
    row: jax.Array,
) -> tuple[training.TrainingState, Trace | None]:
    state = training.update(pairing, state, rolled, limit, length)
    return state, extend(trace, rolled.records, row)


@jax.jit
def _observe(
    pairing: Pairing,
    state: acting.ActingState,
    stepped: step.Stepped,
    answers: Any,
    trace: Trace | None,
    row: jax.Array,
) -> tuple[acting.ActingState, Trace | None]:
    return acting.observe(state, _restarted(pairing, stepped, answers), trace, row)
