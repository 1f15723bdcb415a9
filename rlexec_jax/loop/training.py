"""Training: an iteration scans a rollout and learns from it; a chunk repeats iterations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rlexec_jax.core import trees
from rlexec_jax.core.agent import Transition
from rlexec_jax.core.count import Count
from rlexec_jax.loop import step
from rlexec_jax.loop.packing import Packed, pack
from rlexec_jax.loop.pairing import Pairing
from rlexec_jax.loop.starts import Spare
from rlexec_jax.loop.summary import Summary, Totals
from rlexec_jax.loop.trace import Trace, empty_trace, extend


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
    pairing: Pairing, state: TrainingState, limit: Count, steps: jax.Array, trace_rows: int = 0
) -> tuple[TrainingState, Packed]:
    """Take `steps` steps of the batch: whole rollouts, but for the last chunk of a run.

    `steps` and `limit` (the run's steps of the batch) are traced, so they cause no compile.
    """
    Carry = tuple[TrainingState, Trace | None, jax.Array]

    def unfinished(carry: Carry) -> jax.Array:
        state, _, taken = carry
        return (taken < steps) & ~state.diverged

    def iterate(carry: Carry) -> Carry:
        state, trace, taken = carry
        length = jnp.minimum(steps - taken, pairing.agent.steps_per_update)
        state, records = iteration(pairing, state, limit, length)
        return state, extend(trace, records, taken), taken + length

    state, trace, _ = jax.lax.while_loop(
        unfinished, iterate, (state, empty_trace(trace_rows), jnp.int32(0))
    )
    return state, pack(_summarise(pairing, state, trace))


def iteration(
    pairing: Pairing, state: TrainingState, limit: Count, length: jax.Array
) -> tuple[TrainingState, step.Record]:
    """A rollout of `length` steps, and an update if that is a whole rollout."""
    agent = pairing.agent
    progress = state.totals.steps.approximately() / limit.approximately()
    agent_state, batch, rollout, records = _roll_out(pairing, state.agent, state.batch, length)
    key, learn_key = jax.random.split(state.key)

    def learn(agent_state: Any) -> Any:
        learned = pairing.agent_env.learn(agent_state, rollout, learn_key, progress)
        return trees.unchanged_in_type(learned, agent_state, "learn")

    if agent.steps_per_update == 1:
        learned = learn(agent_state)
    else:
        learned = jax.lax.cond(length == agent.steps_per_update, learn, lambda s: s, agent_state)

    taken = (jnp.arange(agent.steps_per_update) < length)[:, None]
    # Until every environment has filled its share, the mean favours short episodes.
    lagging = (batch.episodes_ended < batch.recent_returns.shape[1]).sum()
    ended, failed, lagging, (return_sum, returns) = agent.sum_over_devices(
        (
            (records.ended & taken).sum(),
            (records.failed_evaluations * taken).sum(),
            lagging,
            step.recent_return_totals(batch),
        )
    )
    candidate = Best(agent.weights(state.agent), return_sum / returns)
    improved = (lagging == 0) & (candidate.mean_return > state.best.mean_return)
    state = TrainingState(
        agent=learned,
        batch=batch,
        key=key,
        totals=state.totals.plus(length, ended, failed),
        best=trees.select(improved, candidate, state.best),
        diverged=~trees.all_finite(agent.weights(learned)),
    )
    return state, records


def _roll_out(
    pairing: Pairing, agent_state: Any, batch: step.Batch, length: jax.Array
) -> tuple[Any, step.Batch, Transition, step.Record]:
    """Scan a rollout of fixed size. The steps past `length` leave no mark on the state."""
    size = pairing.agent.steps_per_update
    Carry = tuple[Any, step.Batch, Spare]

    def one_step(carry: Carry, inputs: tuple[step.Draws, jax.Array]) -> tuple[Carry, Any]:
        agent_state, batch, spare = carry
        draws, within_limit = inputs
        stepped = step.advance(pairing, pairing.agent.weights(agent_state), batch, spare, draws)
        experienced = pairing.agent_env.experience(agent_state, stepped.transition)
        after = trees.unchanged_in_type(experienced, agent_state, "experience"), stepped.batch
        if size > 1:
            after = trees.select(within_limit, after, (agent_state, batch))
        return (*after, stepped.spare), (stepped.transition, stepped.record)

    batch, draws = step.draw(pairing, batch, size)
    (agent_state, batch, _), (rollout, records) = jax.lax.scan(
        one_step, (agent_state, batch, step.no_spare(batch)), (draws, jnp.arange(size) < length)
    )
    return agent_state, batch, rollout, records


def _summarise(pairing: Pairing, state: TrainingState, trace: Trace | None) -> Summary:
    agent, batch = pairing.agent, state.batch
    satisfaction, step_quality, (return_sum, returns) = agent.sum_over_devices(
        (
            batch.satisfaction_quality.sum(),
            batch.step_quality.sum(),
            step.recent_return_totals(batch),
        )
    )
    return Summary(
        totals=state.totals,
        satisfaction_quality=satisfaction / agent.num_envs,
        step_quality=step_quality / agent.num_envs,
        mean_return=return_sum / returns,
        halted=state.diverged,
        metrics=agent.metrics(state.agent),
        trace=trace,
    )
