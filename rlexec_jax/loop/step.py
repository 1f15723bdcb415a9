"""One step of the batch: act, step, record, restart. Training, inference and `eval` all use it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rlexec_jax.core import quality, trees
from rlexec_jax.core.agent import Transition
from rlexec_jax.core.environment import FAILURES, Outcome, Start
from rlexec_jax.core.errors import BadInput, blame
from rlexec_jax.loop.pairing import Pairing
from rlexec_jax.loop.starts import Origin, Spare, draw_starts, refill

RECENT_EPISODES = 100


class Episode(NamedTuple):
    """An episode in progress."""

    observation: Any
    state: Any
    info: dict[str, Any]
    broken: jax.Array
    """Its first observation was not finite, so its first step counts as failed."""
    total_reward: jax.Array
    rounding: jax.Array
    """What float32 dropped from `total_reward` (Kahan summation)."""


class Batch(NamedTuple):
    """The environments. Every array has one row for each."""

    episode: Episode
    episodes_ended: jax.Array
    recent_returns: jax.Array
    """The last few returns of each environment, newest last; NaN where there is none yet."""
    satisfaction_quality: jax.Array
    step_quality: jax.Array
    origin: Origin
    key: jax.Array


class Draws(NamedTuple):
    """The randomness of one step."""

    noise: Any
    step_key: jax.Array


class Record(NamedTuple):
    """One step, as it is reported."""

    episode: jax.Array
    reward: jax.Array
    satisfaction_quality: jax.Array
    step_quality: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    failed: jax.Array
    """It gave NaN or infinity."""
    failed_evaluations: jax.Array
    succeeded: jax.Array
    episode_return: jax.Array

    @property
    def ended(self) -> jax.Array:
        return self.terminated | self.truncated


class Stepped(NamedTuple):
    batch: Batch
    transition: Transition
    record: Record
    info: dict[str, Any]
    """From before the reset."""


def first_batch(pairing: Pairing, key: jax.Array, size: int, task: Any = None) -> Batch:
    keys = jax.random.split(key, (2, size))
    origin = Origin(keys[0], task)
    episode = jnp.zeros(size, jnp.uint32)
    return Batch(
        episode=jax.vmap(begin)(draw_starts(pairing, origin, episode).start),
        episodes_ended=episode,
        recent_returns=jnp.full((size, -(-RECENT_EPISODES // size)), jnp.nan, jnp.float32),
        satisfaction_quality=jnp.zeros(size, jnp.float32),
        step_quality=jnp.zeros(size, jnp.float32),
        origin=origin,
        key=keys[1],
    )


def no_spare(batch: Batch) -> Spare:
    episode = batch.episode
    return Spare(Start(episode.observation, episode.state, episode.info), batch.episodes_ended)


def draw(pairing: Pairing, batch: Batch, steps: int) -> tuple[Batch, Draws]:
    """The randomness of some steps, with axes [time, environment]."""
    keys = jax.vmap(lambda key: jax.random.split(key, 2 * steps + 1), out_axes=1)(batch.key)
    noise = jax.vmap(jax.vmap(pairing.agent.draw_noise))(keys[:steps])
    return batch._replace(key=keys[-1]), Draws(noise, keys[steps:-1])


def advance(
    pairing: Pairing, weights: Any, batch: Batch, spare: Spare, draws: Draws
) -> tuple[Stepped, Spare]:
    action, extras = act(pairing, weights, batch, draws.noise)
    outcome = jax.vmap(pairing.step)(draws.step_key, batch.episode.state, action)
    stepped = account(pairing, batch, action, extras, outcome)
    spare = refill(pairing, batch.origin, spare, batch.episodes_ended + 1, stepped.record.ended)
    return restart(pairing, stepped, spare.start), spare


def account(pairing: Pairing, batch: Batch, action: Any, extras: Any, outcome: Outcome) -> Stepped:
    """The step, before the episodes that it ended have started afresh."""
    recorded = jax.vmap(_record, (None, 0, 0, 0, 0))(pairing, batch, action, extras, outcome)
    return Stepped(*recorded, outcome.info)


def restart(pairing: Pairing, stepped: Stepped, starts: Start) -> Stepped:
    batch, ended = stepped.batch, stepped.record.ended
    fresh = jax.vmap(begin)(jax.vmap(pairing.restart)(batch.episode.state, starts))
    episode = trees.select(ended, fresh, batch.episode)
    return stepped._replace(
        batch=batch._replace(episode=episode, episodes_ended=batch.episodes_ended + ended)
    )


def act(pairing: Pairing, weights: Any, batch: Batch, noise: Any) -> tuple[Any, Any]:
    space = pairing.agent.action_space
    greedy = pairing.agent_data.inference

    def act_once(observation: Any, info: dict[str, Any], noise: Any) -> tuple[Any, Any]:
        chosen = pairing.agent_env.compute_action(weights, observation, info, noise, greedy)
        if not (isinstance(chosen, tuple) and len(chosen) == 2):
            raise BadInput("compute_action must return (action, extras); extras may be None")
        with blame(f"the action from compute_action does not fit action_space = {space}"):
            return space.clip(chosen[0]), chosen[1]

    return jax.vmap(act_once)(batch.episode.observation, batch.episode.info, noise)


def recent_return_totals(batch: Batch, counted: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The sum and the number of the recent returns of the environments that are counted."""
    known = ~jnp.isnan(batch.recent_returns) & counted[:, None]
    return jnp.where(known, batch.recent_returns, 0.0).sum(), known.sum()


def _record(
    pairing: Pairing, batch: Batch, action: Any, extras: Any, outcome: Outcome
) -> tuple[Batch, Transition, Record]:
    """Account for one environment's step. Its episode is not yet restarted."""
    before = batch.episode
    valid = trees.all_finite((outcome.observation, outcome.reward)) & ~before.broken
    reward = jnp.where(valid, outcome.reward, 0.0)
    observation = trees.select(valid, outcome.observation, trees.zeros_like(outcome.observation))
    terminated = outcome.terminated | ~valid
    means_success = outcome.info.get("success", pairing.env_data.termination == "success")

    satisfaction = quality.satisfaction_quality(outcome.info, outcome.reward)
    step_quality = satisfaction - before.info[quality.KEY]
    addend = reward - before.rounding
    total = before.total_reward + addend
    record = Record(
        episode=batch.episodes_ended,
        reward=outcome.reward,
        satisfaction_quality=satisfaction,
        step_quality=step_quality,
        terminated=terminated,
        truncated=outcome.truncated,
        failed=~valid,
        failed_evaluations=jnp.where(valid, jnp.int32(outcome.info.get(FAILURES, 0)), 1),
        succeeded=outcome.terminated & valid & jnp.asarray(means_success, bool),
        episode_return=total,
    )
    episode = before._replace(
        observation=observation,
        state=outcome.state,
        info=outcome.info | {quality.KEY: satisfaction},
        total_reward=total,
        rounding=(total - before.total_reward) - addend,
    )
    shifted = jnp.append(batch.recent_returns[1:], total)
    batch = batch._replace(
        episode=episode,
        recent_returns=jnp.where(record.ended & valid, shifted, batch.recent_returns),
        satisfaction_quality=satisfaction,
        step_quality=step_quality,
    )
    transition = Transition(
        before.observation,
        action,
        reward,
        observation,
        terminated,
        outcome.truncated,
        valid,
        extras,
    )
    return batch, transition, record


def begin(start: Start) -> Episode:
    finite = trees.all_finite(start.observation)
    return Episode(
        observation=trees.select(finite, start.observation, trees.zeros_like(start.observation)),
        state=start.state,
        info=start.info | {quality.KEY: quality.initial_quality(start.info)},
        broken=~finite,
        total_reward=jnp.float32(0.0),
        rounding=jnp.float32(0.0),
    )
