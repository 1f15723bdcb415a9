"""Training: an iteration scans a rollout and learns from it; a chunk repeats iterations."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rlexec_jax.core import trees
from rlexec_jax.core.agent import PerEnvironment, Transition
from rlexec_jax.core.count import Count
from rlexec_jax.loop import step
from rlexec_jax.loop.packing import Packed, pack, rejoin, set_apart
from rlexec_jax.loop.pairing import Pairing
from rlexec_jax.loop.starts import Spare, with_all_ahead
from rlexec_jax.loop.summary import Totals, summarise
from rlexec_jax.loop.trace import Trace, empty_trace, extend

# Elements for each environment. A wider array keeps a kernel of its own busy.
_PACKED_WIDTH = 16
# Steps that share a loop's counter, copies and store. Twice as many take twice as long to compile.
_UNROLL = 4

Room = PerEnvironment
"""The arrays that a rollout writes its observations and next observations to."""


class Best(NamedTuple):
    """The weights that were acting when the mean of the recent returns was highest."""

    weights: Any
    mean_return: jax.Array


class TrainingState(NamedTuple):
    """All that a run needs to go on."""

    agent: Any
    batch: step.Batch
    key: jax.Array
    totals: Totals
    best: Best
    diverged: jax.Array


class Rolled(NamedTuple):
    """What a rollout leaves."""

    agent: Any
    batch: step.Batch
    rollout: Transition
    records: step.Record


def first_state(pairing: Pairing, seed: jax.Array) -> TrainingState:
    """`seed` is the raw data of a key: two unsigned 32-bit words."""
    agent_key, batch_key, key = jax.random.split(jax.random.wrap_key_data(seed), 3)
    agent_state = trees.strongly_typed(pairing.agent_env.init(agent_key))
    return TrainingState(
        agent=agent_state,
        batch=step.first_batch(pairing, batch_key, pairing.agent.num_envs),
        key=key,
        totals=Totals.zero(),
        best=Best(pairing.agent.weights(agent_state), jnp.float32(-jnp.inf)),
        diverged=jnp.bool_(False),
    )


def chunk(
    pairing: Pairing,
    state: TrainingState,
    limit: Count,
    steps: jax.Array,
    room: Room | None = None,
    trace_rows: int = 0,
) -> tuple[TrainingState, Packed, Room | None]:
    """Take `steps` steps of the batch: whole rollouts, but for the last chunk of a run.

    `steps` and `limit` (the run's steps of the batch) are traced, so they cause no compile. A
    `room` is returned for the next chunk to use; with none, each rollout makes its own.
    """
    Carry = tuple[TrainingState, Trace | None, Room | None, jax.Array]

    def unfinished(carry: Carry) -> jax.Array:
        state, _, _, taken = carry
        return (taken < steps) & pairing.agent.in_any_trial(~state.diverged)

    def iterate(carry: Carry) -> Carry:
        state, trace, room, taken = carry
        length = jnp.minimum(steps - taken, pairing.agent.steps_per_update)
        rolled = _roll_out(pairing, state, room, length)
        room = room and _room_of(rolled.rollout)
        state = update(pairing, state, rolled, limit, length)
        return state, extend(trace, rolled.records, taken), room, taken + length

    state, trace, room, _ = jax.lax.while_loop(
        unfinished, iterate, (state, empty_trace(trace_rows), room, jnp.int32(0))
    )
    return state, summary_of(pairing, state, trace), room


def update(
    pairing: Pairing, state: TrainingState, rolled: Rolled, limit: Count, length: jax.Array
) -> TrainingState:
    """The state after a rollout of `length` steps, learned from if it is a whole one."""
    agent = pairing.agent
    progress = state.totals.steps.approximately() / limit.approximately()
    agent_state, batch, rollout, records = rolled
    key, learn_key = jax.random.split(state.key)

    def learn(agent_state: Any) -> Any:
        return _next_state(pairing, "learn", agent_state, rollout, learn_key, progress)

    if agent.steps_per_update == 1:
        learned = learn(agent_state)
    else:
        learned = jax.lax.cond(length == agent.steps_per_update, learn, lambda s: s, agent_state)

    counted = _counted(pairing, batch)
    taken = (jnp.arange(agent.steps_per_update) < length)[:, None] & counted
    # Until every environment has filled its share, the mean favours short episodes.
    lagging = ((batch.episodes_ended < batch.recent_returns.shape[1]) & counted).sum()
    ended, failed, lagging, (return_sum, returns) = agent.sum_over_devices(
        (
            (records.ended & taken).sum(),
            (records.failed_evaluations * taken).sum(),
            lagging,
            step.recent_return_totals(batch, counted),
        )
    )
    candidate = Best(agent.weights(state.agent), return_sum / returns)
    improved = (lagging == 0) & (candidate.mean_return > state.best.mean_return)
    return TrainingState(
        agent=learned,
        batch=batch,
        key=key,
        totals=state.totals.plus(length, ended, failed),
        best=trees.select(improved, candidate, state.best),
        diverged=state.diverged | ~trees.all_finite(agent.weights(learned)),
    )


def _roll_out(
    pairing: Pairing, state: TrainingState, room: Room | None, length: jax.Array
) -> Rolled:
    """Scan a rollout of fixed size. The steps past `length` leave no mark on the state."""
    size = pairing.agent.steps_per_update
    # An accelerator would launch a kernel for each array that a step stores.
    packs = pairing.agent.platform != "cpu" and size > 1
    Carry = tuple[Any, step.Batch, Spare, Room | None]

    def one_step(carry: Carry, inputs: tuple[step.Draws, jax.Array, Any]) -> tuple[Carry, Any]:
        agent_state, batch, spare, room = carry
        draws, within_limit, time = inputs
        weights = pairing.agent.weights(agent_state)
        stepped, spare = step.advance(pairing, weights, batch, spare, draws)
        transition = stepped.transition
        transition = transition._replace(valid=transition.valid & _counted(pairing, batch))
        after = experience(pairing, agent_state, transition), stepped.batch
        if size > 1:
            after = trees.select(within_limit, after, (agent_state, batch))
        if room:
            write = functools.partial(jax.lax.dynamic_update_index_in_dim, index=time, axis=0)
            room = jax.tree.map(write, room, _room_of(transition))
            transition = transition._replace(observation=None, next_observation=None)
        kept = transition, stepped.record.failed_evaluations
        stored = set_apart(kept, _PACKED_WIDTH * len(transition.valid)) if packs else kept
        return (*after, spare, room), (stored, stepped.record)

    batch, draws = step.draw(pairing, state.batch, size)
    times = jnp.arange(size)
    spare = step.no_spare(batch)
    if packs:
        spare = with_all_ahead(pairing, batch.origin, spare, size)
    (agent_state, batch, _, room), (kept, records) = jax.lax.scan(
        one_step,
        (state.agent, batch, spare, room),
        (draws, times < length, times),
        # Only an environment whose starts are small spends its time on launches.
        unroll=math.gcd(size, _UNROLL) if spare.ahead else 1,
    )
    rollout, failed = rejoin(*kept) if packs else kept
    # The rest of the records is stored only if a trace reads it.
    records = records._replace(
        terminated=rollout.terminated, truncated=rollout.truncated, failed_evaluations=failed
    )
    if room:
        rollout = rollout._replace(observation=room.rows[0], next_observation=room.rows[1])
    return Rolled(agent_state, batch, rollout, records)


def _room_of(transition: Transition) -> Room:
    return Room((transition.observation, transition.next_observation))


def experience(pairing: Pairing, agent_state: Any, transition: Transition) -> Any:
    return _next_state(pairing, "experience", agent_state, transition)


def _next_state(pairing: Pairing, method: str, state: Any, *arguments: Any) -> Any:
    agent_env, live = pairing.agent_env, state
    if trees.has_static_fields(state):
        # Such as the optimiser in Flax's `TrainState`, which holds the traced settings of the
        # program that made it. Those of this one take their place.
        live = trees.shaped_like(agent_env.init(jax.random.key(0)), state)
    new = trees.unchanged_in_type(getattr(agent_env, method)(live, *arguments), state, method)
    return new if live is state else trees.shaped_like(state, new)


def summary_of(pairing: Pairing, state: TrainingState, trace: Trace | None) -> Packed:
    agent, counted = pairing.agent, _counted(pairing, state.batch)
    own = {"totals": state.totals, "halted": state.diverged, "metrics": agent.metrics(state.agent)}
    return pack(summarise(agent, state.batch, counted, trace=trace, **own))


def _counted(pairing: Pairing, batch: step.Batch) -> jax.Array:
    """Which of this device's environments are no padding."""
    agent, size = pairing.agent, len(batch.episodes_ended)
    if not agent.padding:
        return jnp.ones(size, bool)
    rows = jax.lax.axis_index(agent.device_axis) * size + jnp.arange(size)
    return rows < agent.num_envs - agent.padding
