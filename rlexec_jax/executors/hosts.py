"""Several processes that make one run. With one process, each function here does nothing."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from rlexec_jax.core.errors import BadInput, describe

_HEARTBEAT_SECONDS = 60
_LOOPBACK = ("localhost", "127.", "[::1]")
LOST_ADVICE = "Start the processes again to continue from the last checkpoint."


class Lost(RuntimeError):
    """Another process no longer answers."""


def join_hosts(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> None:
    """Connect to the run's other processes, before any JAX computation and `import gymnax`.

    Under Slurm and on a TPU pod, JAX finds the arguments by itself.
    """
    # That service would take SIGTERM, which is a request to stop.
    jax.config.update("jax_enable_preemption_service", False)
    # By default JAX listens on every interface, even for processes on one machine.
    local = coordinator and coordinator.startswith(_LOOPBACK)
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        coordinator_bind_address=coordinator
        if local
        else os.getenv("JAX_COORDINATOR_BIND_ADDRESS"),
    )
    least(0)  # The first exchange gives up after 30 s, so it comes while all are in step.


def are_several() -> bool:
    return jax.distributed.is_initialized() and jax.process_count() > 1


def is_first() -> bool:
    """Whether this process is the one that displays and writes."""
    return not are_several() or jax.process_index() == 0


def least(value: int) -> int:
    """Of the values that the processes give. All must call it, in the same order."""
    return int(_from_each(np.int32(value)).min()) if are_several() else value


def require_agreement(plan: Any) -> None:
    if are_several():
        digest = hashlib.sha256(json.dumps(plan, sort_keys=True).encode()).digest()
        digests = _from_each(np.frombuffer(digest, np.uint8))
        if (digests != digests[0]).any():
            raise BadInput(
                "the processes do not agree on the run. Give each the same configuration and "
                "options, and a models folder that all of them share."
            )


@contextmanager
def noticing_losses() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if are_several() and any(word in str(error) for word in ("Gloo", "NCCL", "UNAVAILABLE")):
            raise Lost(f"another process was lost ({describe(error)}). {LOST_ADVICE}") from error
        raise


def _from_each(value: Any) -> np.ndarray:
    from jax.experimental import multihost_utils

    return np.asarray(multihost_utils.process_allgather(value))
