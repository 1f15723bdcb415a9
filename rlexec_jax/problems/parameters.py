"""The optimized parameters. A design is a vector of their values, in the order of their names.

A position is a design's place in the unit cube: 0 is each minimum and 1 each maximum.
"""

import functools
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


@dataclass(frozen=True)
class Parameter:
    name: str
    low: float
    high: float
    """On the grid, if there is one."""
    log: bool = False
    step: float | None = None
    choices: tuple[float, ...] = ()
    """In rising order."""
    default: float | None = None
    variation: float = 0.0
    """The largest hidden error, as a share of the value."""

    @property
    def is_integer(self) -> bool:
        numbers = self.choices or (self.low, self.step or 0.5)
        return all(float(number).is_integer() for number in numbers)

    @property
    def decimals(self) -> int:
        """Of the grid's points."""
        return max(-int(Decimal(repr(x)).as_tuple().exponent) for x in (self.low, self.step or 1))


class _Arrays(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    log: np.ndarray
    start: np.ndarray
    """The minimum, or its logarithm."""
    span: np.ndarray
    step: np.ndarray
    """0 where there is no grid."""
    choices: np.ndarray
    """A row for each parameter, filled up with its last choice."""
    counts: np.ndarray


@dataclass(frozen=True)
class Parameters:
    each: tuple[Parameter, ...]

    def __len__(self) -> int:
        return len(self.each)

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.each]

    @functools.cached_property
    def _arrays(self) -> _Arrays:
        low, high, log, step = np.array([(p.low, p.high, p.log, p.step or 0) for p in self.each]).T
        start, end = (np.log(x, out=x.copy(), where=log > 0) for x in (low, high))
        counts = np.array([len(p.choices) for p in self.each])
        room = int(counts.max()) or 1
        choices = [[*p.choices, *[p.high] * (room - len(p.choices))] for p in self.each]
        return _Arrays(low, high, log > 0, start, end - start, step, np.array(choices), counts)

    @functools.cached_property
    def default(self) -> np.ndarray:
        """The default design: mid-range where a parameter states none."""
        middle = self.at(np.full(len(self), 0.5), np)
        given = [middle[i] if p.default is None else p.default for i, p in enumerate(self.each)]
        return self.as_printed(np.array(given))

    @functools.cached_property
    def default_position(self) -> np.ndarray:
        a, design = self._arrays, self.default
        position = (np.log(design, out=design.copy(), where=a.log) - a.start) / a.span
        rank = (a.choices < design[:, None]).sum(axis=1) / np.maximum(a.counts - 1, 1)
        return np.where(a.counts > 0, rank, position).clip(0, 1)

    def at(self, position: Any, xp: Any = jnp) -> Any:
        """The design at each position, whose last axis runs over the parameters."""
        a = self._arrays
        position = xp.clip(position, 0, 1)
        design = a.start + position * a.span
        if a.log.any():
            design = xp.where(a.log, xp.exp(xp.where(a.log, design, 0)), design)
        design = xp.where(position == 0, a.low, xp.where(position == 1, a.high, design))
        if a.counts.any():
            rank = xp.round(position * np.maximum(a.counts - 1, 0)).astype(int)
            chosen = xp.asarray(a.choices)[np.arange(len(self)), rank]
            design = xp.where(a.counts > 0, chosen, design)
        return self.nearest(design, xp)

    def nearest(self, design: Any, xp: Any = jnp) -> Any:
        """The nearest design that is within the bounds and on the grids."""
        a = self._arrays
        design = xp.clip(xp.nan_to_num(design), a.low, a.high)
        if a.step.any():
            steps = xp.round((design - a.low) / np.where(a.step > 0, a.step, 1))
            design = xp.where(a.step > 0, a.low + steps * a.step, design)
        if a.counts.any():
            rank = xp.argmin(abs(design[..., None] - a.choices), axis=-1)
            chosen = xp.asarray(a.choices)[np.arange(len(self)), rank]
            design = xp.where(a.counts > 0, chosen, design)
        return design

    def as_printed(self, design: np.ndarray | jax.Array) -> np.ndarray:
        """Designs in float64, each value the shortest decimal for what the device held."""
        exact = self.nearest(np.asarray(design, np.float32).astype(str).astype(float), np)
        for index, parameter in enumerate(self.each):
            if parameter.step:
                exact[..., index] = np.round(exact[..., index], parameter.decimals)
        return exact.clip(self._arrays.low, self._arrays.high)

    def by_name(self, design: Any) -> dict[str, Any]:
        return {name: design[..., index] for index, name in enumerate(self.names)}
