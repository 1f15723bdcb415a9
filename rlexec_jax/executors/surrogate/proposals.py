"""The search of the ensemble, on the device: the designs most likely to meet a set of targets.

Near samples of the world, each member is corrected by its residuals there, which a Gaussian
process interpolates. So the doubt vanishes at a design that was tried, and one that missed has no
chance left. Where no design looks good enough, the best chance lies where the doubt is large.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlexec_jax.executors.surrogate.fitting import Surrogate
from rlexec_jax.executors.surrogate.scales import discrete, snapped
from rlexec_jax.problems.parameters import Parameters

_STEPS = 60
# After this share of the steps, grids and choices hold.
_SNAP_FROM = 0.6
_FIRST_STRIDE, _LAST_STRIDE = 0.2, 0.002
# The reach of a residual, and of a failure, in the root mean square of the cube's sides.
_REACH = 0.3
_FAILURE_REACH = 0.01
_JITTER = 1e-5
_LEAST_DOUBT = 1e-5
# The logistic distribution's scale, for a standard deviation of 1.
_LOGISTIC = 0.55


class Query(NamedTuple):
    """For one set of targets. Bounds and measurements are warped."""

    low: Any
    high: Any
    inputs: Any
    """Of the samples to correct by."""
    warped: Any
    present: Any
    starts: Any
    radius: Any
    """How far each start may move along each axis."""
    blur: Any
    """Added to the doubt everywhere. Else, far from the targets, only the doubt would count."""


@functools.partial(jax.jit, static_argnames="count")
def closest(least: jax.Array, most: jax.Array, bounds: Any, count: int) -> Any:
    """For each set, the misses and numbers of the samples that come closest to its bounds.

    `least` and `most` are [element, sample], over the corners. A failed one has no finite least.
    """
    low, high = (side[..., None] for side in bounds)
    miss = (jnp.maximum(low - least, 0) + jnp.maximum(most - high, 0)).sum(axis=1)
    nearness, rows = jax.lax.top_k(-miss, count)
    return -nearness, rows


@functools.partial(jax.jit, static_argnames="parameters")
def propose(
    surrogate: Surrogate, shares: jax.Array, queries: Query, parameters: Parameters
) -> tuple[jax.Array, jax.Array]:
    """For each query and start: a position, and the logarithm of its chance."""
    with jax.default_matmul_precision("highest"):
        return jax.vmap(functools.partial(_climb, surrogate, shares, parameters))(queries)


def _climb(
    surrogate: Surrogate, shares: jax.Array, parameters: Parameters, query: Query
) -> tuple[jax.Array, jax.Array]:
    correction = _Correction.of(surrogate, query)
    floor, ceiling = (jnp.clip(query.starts + side * query.radius, 0, 1) for side in (-1, 1))

    def chances(positions: jax.Array) -> tuple[jax.Array, jax.Array]:
        each = _log_chance(surrogate, query, correction, with_shares(positions, shares))
        return each.sum(), each

    def step(carry: Any, done: jax.Array) -> Any:
        positions, momentum, power, best, record = carry
        holds = (done >= _SNAP_FROM) | (not discrete(parameters).any())
        tried = jnp.where(holds, snapped(parameters, positions), positions)
        slope, chance = jax.grad(chances, has_aux=True)(tried)
        better = holds & (chance > record)
        best, record = jnp.where(better[:, None], tried, best), jnp.where(better, chance, record)

        # Only the direction counts: the slope spans many decades on the way.
        slope = jnp.nan_to_num(slope)
        slope = jnp.where(positions == jnp.where(slope > 0, ceiling, floor), 0, slope)
        slope /= jnp.linalg.norm(slope, axis=-1, keepdims=True) + 1e-20
        momentum, power = 0.8 * momentum + 0.2 * slope, 0.9 * power + 0.1 * slope**2
        stride = query.radius * _FIRST_STRIDE * (_LAST_STRIDE / _FIRST_STRIDE) ** done
        move = stride * momentum / jnp.sqrt(power + 0.1 * power.mean(-1, keepdims=True) + 1e-20)
        return (jnp.clip(positions + move, floor, ceiling), momentum, power, best, record), None

    starts, zeros = query.starts, jnp.zeros_like(query.starts)
    first = (starts, zeros, zeros, starts, jnp.full(len(starts), -jnp.inf))
    return jax.lax.scan(step, first, np.linspace(0, 1, _STEPS, dtype=np.float32))[0][3:]


def with_shares(positions: Any, shares: Any, xp: Any = jnp) -> Any:
    each = xp.broadcast_to(shares, (*positions.shape[:-1], len(shares)))
    return xp.concatenate([positions, each], axis=-1)


class _Correction(NamedTuple):
    usable: jax.Array
    whitener: jax.Array
    """The inverse of the Cholesky factor of the samples' correlations."""
    residuals: jax.Array
    """Whitened: [member, sample, corner, element]."""
    variance: jax.Array
    """Of the ensemble's error, far from the samples."""

    @classmethod
    def of(cls, surrogate: Surrogate, query: Query) -> "_Correction":
        usable = query.present & jnp.isfinite(query.warped).all(axis=(1, 2))
        residuals = query.warped - surrogate.outputs(query.inputs)[0]
        residuals = jnp.where(usable[:, None, None], residuals, 0)
        identity = jnp.eye(len(usable))
        correlation = _correlation(query.inputs, query.inputs, _REACH)
        correlation = jnp.where(usable & usable[:, None], correlation, identity)
        factor = jnp.linalg.cholesky(correlation + _JITTER * identity)
        whitener = jax.scipy.linalg.solve_triangular(factor, identity, lower=True)
        whitened = jnp.einsum("st,mtce->msce", whitener, residuals)
        return cls(usable, whitener, whitened, surrogate.error**2)


def _correlation(first: jax.Array, second: jax.Array, reach: float) -> jax.Array:
    """Matérn's, of order 3/2."""
    distance = jnp.sqrt(((first[:, None] - second) ** 2).mean(axis=-1) + 1e-14) / reach
    return (1 + distance) * jnp.exp(-distance)


def _log_chance(
    surrogate: Surrogate, query: Query, correction: _Correction, inputs: jax.Array
) -> jax.Array:
    members, failure = surrogate.outputs(inputs)
    weights = (
        _correlation(inputs, query.inputs, _REACH) * correction.usable
    ) @ correction.whitener.T
    members += jnp.einsum("rs,msce->mrce", weights, correction.residuals)
    unexplained = jnp.maximum(1 - (weights**2).sum(axis=-1), 0)[:, None, None]
    variance = (
        members.var(axis=0) + unexplained * correction.variance + query.blur**2 + _LEAST_DOUBT**2
    )
    mean, scale = members.mean(axis=0), _LOGISTIC * jnp.sqrt(variance)
    # The share of a logistic distribution that lies between the bounds, factorised.
    holds = (
        jax.nn.log_sigmoid((mean - query.low) / scale)
        + jax.nn.log_sigmoid((query.high - mean) / scale)
        + jnp.log(-jnp.expm1(-(query.high - query.low) / scale) + 1e-6)
    )
    failed_before = query.present & ~correction.usable
    nearness = _correlation(inputs, query.inputs, _FAILURE_REACH) * failed_before
    works = jax.nn.log_sigmoid(-failure) + jnp.log1p(-0.999 * nearness).sum(axis=-1)
    return holds.sum(axis=(1, 2)) + works
