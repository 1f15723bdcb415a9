"""Compiled programs: made side by side ahead of the run, timed, and released."""

import functools
import gc
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
from jax.stages import Compiled, Lowered

from rlexec_jax.core import trees
from rlexec_jax.core.agent import Agent
from rlexec_jax.core.errors import BadInput, blame

_OPTIONS: dict[str, dict[str, Any]] = {
    # LLVM's first level takes a quarter less time, and its code is as fast.
    "cpu": {"xla_backend_optimization_level": 1},
    # Even two kernels start sooner as one graph.
    "gpu": {"xla_gpu_graph_min_graph_size": 2},
}
# No thread is free to take a share of a kernel.
_WITH_ALL_CORES_BUSY = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
_MAPS = Path("/proc/self/maps")
# Linux allows a process 65,530 memory maps, and a CPU program holds up to a few thousand.
MOST_MAPS = 20_000


@functools.cache
def jitted(
    function: Callable[..., Any], in_place: bool, *static: str, scratch: tuple[str, ...] = ()
) -> Any:
    """It may write over the arguments named in `scratch`, and over `state` if `in_place`."""
    spent = scratch + ("state",) * in_place
    return jax.jit(function, static_argnames=static, donate_argnames=spent)


def compile_all(
    *lowerings: Callable[[], Lowered],
    devices: int = 1,
    meanwhile: Callable[[], object] = lambda: None,
) -> list[Compiled]:
    """For so many devices. One program compiles while the next is traced."""
    with ThreadPoolExecutor(thread_name_prefix="rlexec-compile") as threads:
        jobs = [threads.submit(lower().compile, _options(devices)) for lower in lowerings]
        meanwhile()
        return [job.result() for job in jobs]


def release_old_programs() -> None:
    """JAX keeps every program, and crashes once they hold all the maps that a process may have."""
    if _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > MOST_MAPS:
        jax.clear_caches()
        gc.collect()


def _options(devices: int) -> dict[str, Any]:
    """Those that the user has not chosen."""
    if jax.config.read("jax_disable_most_optimizations"):
        return {}
    options = _OPTIONS.get(jax.default_backend(), {})
    if jax.default_backend() == "cpu" and devices == jax.device_count() > 1:
        options = options | _WITH_ALL_CORES_BUSY
    return {
        name: value for name, value in options.items() if name not in os.getenv("XLA_FLAGS", "")
    }


@contextmanager
def tracing(agent: Agent, member: str = "") -> Iterator[None]:
    """Report the agent's faults as bad input. The usual one is a size that is not static."""
    try:
        with blame(f"{type(agent).__name__}{member} cannot be traced by JAX"):
            yield
    except BadInput as error:
        leaves = trees.named_leaves(agent).items()
        sizes = {name.partition("/")[0] for name, leaf in leaves if not _is_float(leaf)}
        if not (sizes and isinstance(error.__cause__, TypeError)):
            raise
        raise BadInput(
            f"{error}. If {' or '.join(sorted(sizes))} decides a shape or a branch, "
            "declare it with rl.static(default)."
        ) from error.__cause__


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float) or getattr(leaf, "dtype", None) == "float32"


@contextmanager
def timing_compiles(add: Callable[[float], None]) -> Iterator[None]:
    """Pass on the seconds of every compile, or of reading it from the cache."""

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event == "/jax/core/compile/backend_compile_duration":
            add(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
