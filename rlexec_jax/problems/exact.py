"""The last word on a design: the world again, on the printed values, in float64 where it can."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rlexec_jax.problems.problem import Problem
from rlexec_jax.problems.targets import TargetSet

_MOST_AT_ONCE = 512


def batch_size(count: int) -> int:
    """Few sizes, so that few programs are compiled."""
    return next(size for size in (1, 8, 64, _MOST_AT_ONCE) if size >= min(count, _MOST_AT_ONCE))


@jax.jit
def _measure(problem: Problem, designs: jax.Array, hidden: Any = None) -> dict[str, jax.Array]:
    return jax.vmap(problem.measure)(designs, hidden)


@functools.partial(jax.jit, static_argnames="draws")
def _share_holding(
    problem: Problem, seed: jax.Array, designs: jax.Array, wanted: TargetSet, draws: int
) -> jax.Array:
    key = jax.random.wrap_key_data(seed, impl="threefry2x32")
    hidden = jax.random.uniform(key, (draws, problem.num_hidden), designs.dtype)

    def share(one: tuple[jax.Array, TargetSet]) -> jax.Array:
        measured = jax.vmap(problem.measure, (None, 0))(one[0], hidden)
        return problem.targets.judge(one[1], problem.targeted(measured)).satisfied.mean()

    return jax.lax.map(share, (designs, wanted))


def measure_exactly(
    problem: Problem, designs: np.ndarray, size: int, hidden: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Measurements [design, corner, ...], taking `size` designs at a time."""
    # A TPU has no float64.
    host = jax.local_devices(backend="cpu")[0] if jax.default_backend() == "tpu" else None
    with jax.enable_x64(_takes_float64(problem, designs, size)), jax.default_device(host):
        measured = in_batches(functools.partial(_measure, problem), size, designs, hidden)
    return {name: array.astype(float) for name, array in measured.items()}


def share_holding(
    problem: Problem, designs: np.ndarray, wanted: TargetSet, seed: np.ndarray
) -> np.ndarray:
    """For each design, the share of fresh hidden draws under which its targets hold."""
    draws = 1000 if len(designs) <= _MOST_AT_ONCE else 100
    share = functools.partial(_share_holding, problem, seed, draws=draws)
    found = in_batches(share, batch_size(len(designs)), designs, wanted)
    return np.round(found * draws).astype(float) / draws


def _takes_float64(problem: Problem, designs: np.ndarray, size: int) -> bool:
    try:
        with jax.enable_x64(True):
            _measure.eval_shape(problem, np.zeros((size, designs.shape[1])), None)
    except Exception:  # It traces in float32, so it is tied to that type.
        return False
    return True


def in_batches(function: Callable[..., Any], size: int, *trees: Any) -> Any:
    count = len(trees[0])

    def batch(start: int) -> Any:
        rows = np.minimum(np.arange(start, start + size), count - 1)
        return jax.device_get(function(*jax.tree.map(lambda array: array[rows], trees)))

    batches = map(batch, range(0, count, size))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *batches)
