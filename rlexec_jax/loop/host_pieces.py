"""The loop's step, cut where a simulator on the host answers. The host driver jits the pieces."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rlexec_jax.core.count import Count
from rlexec_jax.core.host import answering, request_of
from rlexec_jax.loop import acting, step, training
from rlexec_jax.loop.pairing import Pairing
from rlexec_jax.loop.starts import Origin, draw_start
from rlexec_jax.loop.trace import Trace, extend


class Asked(NamedTuple):
    requests: Any
    wanted: Any
    """The environments whose requests need an answer."""


class Proposal(NamedTuple):
    action: Any
    extras: Any


def propose(
    pairing: Pairing, weights: Any, watcher: Any, batch: step.Batch, draws: step.Draws, time: Any
) -> tuple[Proposal, Asked]:
    noise, key = jax.tree.map(lambda x: x[time], draws)
    action, extras = step.act(pairing, weights, batch, noise)
    request = functools.partial(request_of, pairing.step)
    requests = jax.vmap(request)(key, batch.episode.state, action)
    return Proposal(action, extras), Asked(requests, _stepping(watcher, batch))


def settle(
    pairing: Pairing,
    watcher: Any,
    batch: step.Batch,
    draws: step.Draws,
    time: Any,
    proposal: Proposal,
    answers: Any,
) -> tuple[step.Stepped, Asked]:
    """The step, and the requests for the starts that follow it."""
    outcome = jax.vmap(lambda answer, *rest: answering(answer, pairing.step, *rest))(
        answers, draws.step_key[time], batch.episode.state, proposal.action
    )
    stepped = step.account(pairing, batch, *proposal, outcome)
    record, stepping = stepped.record, _stepping(watcher, batch)
    # An environment that was not simulated has done nothing.
    idle = ("terminated", "truncated", "succeeded", "failed_evaluations")
    record = record._replace(**{name: getattr(record, name) * stepping for name in idle})
    stepped, starting = stepped._replace(record=record), record.ended
    if watcher is not None:
        starting &= watcher.after(stepped).restarting(len(stepping))
    return stepped, Asked(reset_requests(pairing, batch.origin, batch.episodes_ended + 1), starting)


def reset_requests(pairing: Pairing, origin: Origin, episode: jax.Array) -> Any:
    return jax.vmap(functools.partial(request_of, draw_start, pairing))(origin, episode)


def begun(pairing: Pairing, batch: step.Batch, answers: Any) -> step.Batch:
    starts = _starts(pairing, batch.origin, batch.episodes_ended, answers)
    return batch._replace(episode=jax.vmap(step.begin)(starts))


def observe(
    pairing: Pairing,
    state: acting.ActingState,
    stepped: step.Stepped,
    answers: Any,
    trace: Trace | None,
    row: jax.Array,
) -> tuple[acting.ActingState, Trace | None]:
    return acting.observe(state, _restarted(pairing, stepped, answers), trace, row)


class Underway(NamedTuple):
    """A rollout in training, with an action chosen."""

    agent: Any
    batch: step.Batch
    proposal: Proposal


def training_step(
    fixed: tuple[Pairing, step.Draws], now: Underway, time: Any, answers: Any, start_answers: Any
) -> tuple[Underway, tuple[Asked, Asked, Any]]:
    """From one action to the next in one call, since a call costs more than a quick step.

    Besides the state it gives the requests for starts and for the next step, and what a rollout
    keeps. If it asks for starts, call it again with their answers.
    """
    pairing, draws = fixed
    stepped, starts = settle(pairing, None, now.batch, draws, time, now.proposal, answers)
    agent = training.experience(pairing, now.agent, stepped.transition)
    batch = _restarted(pairing, stepped, start_answers).batch
    proposal, asked = propose(pairing, pairing.agent.weights(agent), None, batch, draws, time + 1)
    return Underway(agent, batch, proposal), (starts, asked, (stepped.transition, stepped.record))


def update(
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


def _stepping(watcher: acting.Watcher | None, batch: step.Batch) -> jax.Array:
    size = len(batch.episodes_ended)
    return jnp.ones(size, bool) if watcher is None else watcher.stepping(size)


def _starts(pairing: Pairing, origin: Origin, episode: jax.Array, answers: Any) -> Any:
    return jax.vmap(lambda answer, *rest: answering(answer, draw_start, pairing, *rest))(
        answers, origin, episode
    )


def _restarted(pairing: Pairing, stepped: step.Stepped, answers: Any) -> step.Stepped:
    batch = stepped.batch
    starts = _starts(pairing, batch.origin, batch.episodes_ended + 1, answers)
    return step.restart(pairing, stepped, starts)
