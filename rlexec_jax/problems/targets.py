"""Targets, and how far measurements are from them.

All targets' elements form one vector, in the order of their names. Functions that take `xp` serve
the device in float32 (`jax.numpy`) and the final check in float64 (`numpy`).
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlexec_jax.core.agent import static

# A miss of 3% counts as 1; inside a narrower band, half of the band does.
_UNIT = 0.03
_FINEST_UNIT = 1e-5
_ALMOST_ONE = np.nextafter(np.float32(1), np.float32(0))


@dataclass(frozen=True)
class Target:
    name: str
    kind: Literal["min", "max", "range", "equals"]
    shape: tuple[int, ...] = ()
    varies: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def keys(self) -> tuple[str, ...]:
        """The numbers that state it."""
        return ("min", "max") if self.kind == "range" else (self.kind,)


class TargetSet(NamedTuple):
    """A value for each element: infinite on an open side, and the same twice for `equals`."""

    low: Any
    high: Any


class Verdict(NamedTuple):
    margins: jax.Array
    """For each bound, negative where it is missed; in the units of `miss`."""
    miss: jax.Array
    """The sum of the misses. 0 if satisfied, above 0 if not, and infinite if failed."""
    satisfied: jax.Array
    failed: jax.Array


Standings = dict[str, dict[str, np.ndarray]]
"""For each target and set: what was wanted, beside what was measured at the worst corner."""


def satisfaction_quality(miss: Any, xp: Any = jnp) -> Any:
    """1 only with no miss, and falling toward 0 as it grows."""
    return xp.where(miss == 0, 1.0, xp.minimum(1 / (1 + xp.log1p(miss)), _ALMOST_ONE))


class Targets(struct.PyTreeNode):
    configured: TargetSet
    least: TargetSet
    """The lower ends of `vary`; the configured values where there is none."""
    most: TargetSet
    absolute_tolerance: Any
    relative_tolerance: Any
    typical: Any
    """The size of each measurement, for a target of 0, which has none of its own."""
    each: tuple[Target, ...] = static()

    @property
    def element_names(self) -> list[str]:
        return [
            target.name + "".join(f"[{i}]" for i in index)
            for target in self.each
            for index in np.ndindex(target.shape)
        ]

    def by_name(self, vector: Any) -> dict[str, Any]:
        ends = np.cumsum([target.size for target in self.each])
        return {
            target.name: vector[..., end - target.size : end].reshape(
                (*vector.shape[:-1], *target.shape)
            )
            for target, end in zip(self.each, ends, strict=True)
        }

    def _where(self, *kinds: str) -> np.ndarray:
        return self._spread([target.kind in kinds for target in self.each])

    def _spread(self, flags: list[bool]) -> np.ndarray:
        return np.repeat(flags, [target.size for target in self.each])

    @property
    def _varies(self) -> np.ndarray:
        return self._spread([target.varies for target in self.each])

    def draw(self, key: jax.Array) -> TargetSet:
        """Both ends of a range move together, so that they never cross."""
        if not self._varies.any():
            return TargetSet(*map(jnp.asarray, self.configured))
        share = jax.random.uniform(key, self._varies.shape, jnp.float32)
        ends = zip(self.least, self.most, strict=True)
        return TargetSet(*(jnp.where(a == b, a, a + share * jnp.subtract(b, a)) for a, b in ends))

    def features(self, wanted: TargetSet) -> jax.Array:
        """The values that vary, with -1 and 1 for the ends of their ranges."""
        least, most, value = (
            self._closed(side, jnp).low[self._varies] for side in (self.least, self.most, wanted)
        )
        span = jnp.where(most > least, most - least, jnp.inf)
        return jnp.clip((2 * value - least - most) / span, -3, 3)

    def tolerance(self, wanted: TargetSet, xp: Any = jnp) -> Any:
        centre = xp.where(self._where("equals"), wanted.low, 0)
        return self.absolute_tolerance + self.relative_tolerance * abs(centre)

    def bounds(self, wanted: TargetSet, xp: Any = jnp) -> TargetSet:
        slack = self.tolerance(wanted, xp)
        return TargetSet(wanted.low - slack, wanted.high + slack)

    def judge(self, wanted: TargetSet, measured: Any, xp: Any = jnp) -> Verdict:
        """`measured` is [..., corner, element]. The worst corner counts, element by element."""
        low, high = self.bounds(wanted, xp)
        smallest, largest = measured.min(axis=-2), measured.max(axis=-2)
        failed = ~xp.isfinite(measured).all(axis=(-2, -1))
        satisfied = ((smallest >= low) & (largest <= high)).all(axis=-1) & ~failed

        knee = self._knee(TargetSet(low, high), xp)

        def warp(value: Any) -> Any:
            """Logarithmic beyond the knee, so that units do not matter; linear through zero."""
            return xp.arcsinh(xp.clip(value / knee, -1e30, 1e30))

        floor, ceiling = warp(low), warp(high)
        unit = xp.clip((ceiling - floor) / 2, _FINEST_UNIT, _UNIT)
        above_low = ((warp(smallest) - floor) / unit)[..., ~self._where("max")]
        below_high = ((ceiling - warp(largest)) / unit)[..., ~self._where("min")]
        margins = xp.where(failed[..., None], 0, xp.concatenate([above_low, below_high], axis=-1))
        # Rounding may hide a miss, but only the plain comparison above decides.
        miss = xp.maximum(xp.maximum(-margins, 0).sum(axis=-1), 1e-9)
        miss = xp.where(failed, xp.inf, xp.where(satisfied, 0, miss))
        return Verdict(margins, miss, satisfied, failed)

    def standings(self, wanted: TargetSet, at_corners: np.ndarray) -> Standings:
        """For measurements [set, corner, element] on the host."""
        low, high = (side[:, None] for side in self.bounds(wanted, np))
        with np.errstate(invalid="ignore"):
            margins = np.minimum(at_corners - low, high - at_corners)
        margins[~np.isfinite(at_corners)] = np.nan
        # NaN comes first, so a failed corner is the worst.
        worst = np.argmin(margins, axis=1, keepdims=True)
        margin = np.take_along_axis(margins, worst, 1)[:, 0]
        arrays = {
            "min": wanted.low,
            "max": wanted.high,
            "equals": wanted.low,
            "tolerance": self.tolerance(wanted, np),
            "measured": np.take_along_axis(at_corners, worst, 1)[:, 0],
            "margin": margin,
            "holds": margin >= 0,
        }
        named = {key: self.by_name(array) for key, array in arrays.items()}
        return {
            target.name: {
                key: named[key][target.name]
                for key in arrays
                if key in (*target.keys, "measured", "margin", "holds")
                or (key, target.kind) == ("tolerance", "equals")
            }
            for target in self.each
        }

    def _closed(self, values: TargetSet, xp: Any) -> TargetSet:
        """With the other side's value on each open side."""
        low = xp.where(self._where("max"), values.high, values.low)
        return TargetSet(low, xp.where(self._where("min"), values.low, values.high))

    def _knee(self, bounds: TargetSet, xp: Any) -> Any:
        """From the whole of `vary` where there is one, so that it is the same in every episode."""
        least, most = (self._closed(self.bounds(end, xp), xp) for end in (self.least, self.most))
        own = self._closed(bounds, xp)
        low = xp.where(self._varies, least.low, own.low)
        high = xp.where(self._varies, most.high, own.high)
        nearest, farthest = xp.minimum(abs(low), abs(high)), xp.maximum(abs(low), abs(high))
        knee = xp.where((low > 0) | (high < 0), nearest / 10, farthest)
        return xp.maximum(xp.where(farthest > 0, knee, self.typical), 1e-36)
