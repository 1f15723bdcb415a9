"""The AC solution: the nodal equations (G + sC) v = i, solved once for all frequencies."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rlexec_jax.problems.built_in.opamp import polynomials
from rlexec_jax.problems.built_in.opamp.circuit import TRANSISTORS, Circuit
from rlexec_jax.problems.built_in.opamp.mosfet import DRAIN_OVERLAP, SOURCE_OVERLAP
from rlexec_jax.problems.built_in.opamp.operating_point import OperatingPoint
from rlexec_jax.problems.built_in.opamp.polynomials import Polynomial

# In SI units, products of ten admittances would underflow float32.
_SIEMENS = 1e-4
_FARADS = 1e-13
HERTZ = _SIEMENS / _FARADS / (2 * jnp.pi)

_NODES = ("bias", "tail", "mirror", "first", "out")
_INPUTS = {"plus": 0.5, "minus": -0.5}
# The crossing is sought in this many octaves of w^2 above the lowest: from 0.6 Hz to 2.5 GHz.
_OCTAVES = 64
_LOWEST = 2.0**-52


class Transfer(NamedTuple):
    """Output over differential input, as polynomials in s. Frequencies are in units of `HERTZ`."""

    numerator: Polynomial
    denominator: Polynomial

    def gain(self) -> jax.Array:
        numerator, denominator = self.numerator[0], self.denominator[0]
        assert numerator is not None and denominator is not None
        return numerator / denominator

    def unity_frequency(self) -> jax.Array:
        """Where the magnitude falls through 1, by bisection of log w^2; NaN if it does not."""
        excess = polynomials.subtract(*map(polynomials.squared_magnitude, self))
        dtype = self.gain().dtype
        halvings = jnp.arange(1, _OCTAVES.bit_length() + jnp.finfo(dtype).nmant, dtype=dtype)

        def above_unity(square: jax.Array) -> jax.Array:
            return polynomials.evaluate(excess, -square) > 0

        def step(square: jax.Array, factor: jax.Array) -> tuple[jax.Array, None]:
            return jnp.where(above_unity(square * factor), square * factor, square), None

        lowest = jnp.asarray(_LOWEST, dtype)
        square, _ = lax.scan(step, lowest, 2 ** (_OCTAVES * 0.5**halvings))
        bracketed = above_unity(lowest) & ~above_unity(lowest * 2.0**_OCTAVES)
        return jnp.where(bracketed, jnp.sqrt(square), jnp.nan)

    def phase_margin(self, frequency: jax.Array) -> jax.Array:
        """The angle of -H in degrees, which needs no unwrapping for a lag between 0 and 360."""
        (a, b), (c, d) = (_at_frequency(p, frequency) for p in self)
        return jnp.degrees(jnp.arctan2(a * d - b * c, -(a * c + b * d)))


def _at_frequency(p: Polynomial, w: jax.Array) -> tuple[jax.Array, jax.Array]:
    return polynomials.evaluate(p[::2], -w * w), w * polynomials.evaluate(p[1::2], -w * w)


def transfer(circuit: Circuit, point: OperatingPoint) -> Transfer:
    matrix: dict[tuple[str, str], Polynomial] = {}

    def stamp(branch: tuple[str, str], control: tuple[str, str], admittance: Polynomial) -> None:
        """Adds a current along `branch` of `admittance` times the voltage across `control`."""
        for row, row_sign in zip(branch, (1, -1), strict=True):
            for column, column_sign in zip(control, (1, -1), strict=True):
                if row in _NODES and (column in _NODES or column in _INPUTS):
                    combine = polynomials.add if row_sign == column_sign else polynomials.subtract
                    matrix[row, column] = combine(matrix.get((row, column), []), admittance)

    def capacitor(a: str, b: str, farads: jax.Array) -> None:
        if a != b:
            stamp((a, b), (a, b), [None, farads * (1 / _FARADS)])

    for name, drain, gate, source in TRANSISTORS:
        width, channel = getattr(circuit, name), point.channels[name]
        gm, gds = channel.gm * (1 / _SIEMENS), channel.gds * (1 / _SIEMENS)
        stamp((drain, source), (gate, source), [gm])
        stamp((drain, source), (drain, source), [gds])
        if source in _NODES:
            stamp((drain, source), ("ground", source), [gm * point.body_slope])
        capacitor(gate, source, SOURCE_OVERLAP * width)
        capacitor(gate, drain, DRAIN_OVERLAP * width)
    capacitor("first", "out", circuit.cm)
    capacitor("out", "ground", circuit.cload)

    for (row, column), admittance in list(matrix.items()):
        if column in _INPUTS:
            drive = [None if y is None else _INPUTS[column] * y for y in admittance]
            matrix[row, "drive"] = polynomials.subtract(matrix.get((row, "drive"), []), drive)
    return Transfer(*polynomials.cramer(matrix, _NODES, "drive"))
