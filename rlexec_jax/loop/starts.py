"""The starts of episodes. Each depends only on its environment's key and its episode's number,
so when it is drawn has no effect on a run."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rlexec_jax.core import trees
from rlexec_jax.core.environment import Start
from rlexec_jax.loop.pairing import Pairing

# Costly resets are computed for this share of the batch at a time.
_SHARE = 8
# The elements of a start. A larger one keeps a kernel of its own busy at each step.
_MOST_DRAWN_AHEAD = 64


class Origin(NamedTuple):
    """What each environment's starts come from."""

    key: jax.Array
    task: Any
    """What sets the environment apart, such as its own targets; usually None."""


class Spare(NamedTuple):
    """Starts drawn ahead."""

    start: Start
    for_episode: jax.Array
    ahead: Spare | None = None
    """All that may be wanted, with the axes [episode, environment]."""


def draw_start(pairing: Pairing, origin: Origin, episode: jax.Array) -> Start:
    key = jax.random.fold_in(origin.key, episode)
    return pairing.for_episode(origin.task, episode).reset(key)


def draw_starts(pairing: Pairing, origin: Origin, episode: jax.Array) -> Spare:
    return Spare(jax.vmap(draw_start, (None, 0, 0))(pairing, origin, episode), episode)


def with_all_ahead(pairing: Pairing, origin: Origin, spare: Spare, episodes: int) -> Spare:
    """Draw small starts for the next `episodes` at once, and save a kernel or two at each step."""
    size = sum(leaf.size for leaf in pairing.layout.leaves)
    if size > _MOST_DRAWN_AHEAD or pairing.env_data.environment.costly_reset:
        return spare
    wanted = spare.for_episode + jnp.arange(1, episodes + 1, dtype=jnp.uint32)[:, None]
    return spare._replace(ahead=jax.vmap(draw_starts, (None, None, 0))(pairing, origin, wanted))


def refill(
    pairing: Pairing, origin: Origin, spare: Spare, wanted: jax.Array, ended: jax.Array
) -> Spare:
    """Make sure that each environment that has ended has the start of its `wanted` episode."""
    if ahead := spare.ahead:
        size = len(wanted)
        rows = jnp.int32(wanted - ahead.for_episode[0]) * size + jnp.arange(size)
        return Spare(trees.take(trees.as_rows(ahead.start), rows), wanted, ahead)

    def lacking(spare: Spare) -> jax.Array:
        return pairing.agent.in_any_trial((ended & (spare.for_episode != wanted)).any())

    def redraw_all(spare: Spare) -> Spare:
        # Tied to the carry, or XLA would move the draw out of the loop and always make it.
        episode = jnp.where(spare.for_episode == wanted, spare.for_episode, wanted)
        return draw_starts(pairing, origin, episode)

    def redraw_some(spare: Spare) -> Spare:
        """Those that have ended first, and then, to fill the room, those that will."""
        size, stale = len(ended), spare.for_episode != wanted
        queue = jnp.concatenate([stale & ended, stale & ~ended])
        rows = jnp.flatnonzero(queue, size=-(-size // _SHARE), fill_value=0) % size
        drawn = draw_starts(pairing, *trees.take((origin, wanted), rows))
        return jax.tree.map(lambda old, new: old.at[rows].set(new), spare, drawn)

    if pairing.env_data.environment.costly_reset:
        return jax.lax.while_loop(lacking, redraw_some, spare)

    def when_lacking(spare: Spare) -> Spare:
        # It runs at most once. Unlike `cond`, it copies nothing when it does not run.
        return jax.lax.while_loop(lacking, redraw_all, spare)

    # An accelerator would have to wait for the host to take that branch.
    return jax.lax.platform_dependent(spare, cpu=when_lacking, default=redraw_all)
