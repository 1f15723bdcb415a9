"""The steps of environment 0, kept on the device until the host's next visit."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from rlexec_jax.loop.step import Record


class Trace(NamedTuple):
    episode: jax.Array
    reward: jax.Array
    satisfaction_quality: jax.Array
    step_quality: jax.Array
    terminated: jax.Array
    truncated: jax.Array


def empty_trace(rows: int) -> Trace | None:
    """Room for a chunk's steps. With no rows there is no trace, and no code to write one."""
    if not rows:
        return None
    dtypes = (jnp.uint32, jnp.float32, jnp.float32, jnp.float32, bool, bool)
    return Trace(*(jnp.zeros(rows, dtype) for dtype in dtypes))


def extend(trace: Trace | None, records: Record, first_row: jax.Array) -> Trace | None:
    """Write records whose axes are [time, environment]."""
    if trace is None:
        return None
    return Trace(
        *(
            jax.lax.dynamic_update_slice(column, getattr(records, name)[:, 0], (first_row,))
            for name, column in trace._asdict().items()
        )
    )
