"""The DC solution, by Newton's method on Kirchhoff's current law.

Gates draw no current, so the stages solve one after another: bias, input pair, output. With equal
inputs the pair's halves are equal too, which leaves it two unknowns. All current flows from supply
to ground, so no solution swaps a source and drain, and the iterates are kept to that side.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rlexec_jax.problems.built_in.opamp.circuit import COMMON_MODE, Circuit
from rlexec_jax.problems.built_in.opamp.mosfet import (
    GAMMA,
    NMOS,
    PHI,
    PMOS,
    THRESHOLD,
    Channel,
    body_effect,
)

# The tail voltage that turns the pair off: the root of COMMON_MODE - v = threshold(v).
_HEADROOM = COMMON_MODE - THRESHOLD + GAMMA * PHI**0.5 + PHI
_CUTOFF = ((GAMMA**2 / 4 + _HEADROOM) ** 0.5 - GAMMA / 2) ** 2 - PHI
# The overdrive that the pair gains for each volt that its tail lies below that.
_SLOPE = 1 + 0.5 * GAMMA / (PHI + _CUTOFF) ** 0.5

Pair = tuple[jax.Array, jax.Array]


class OperatingPoint(NamedTuple):
    channels: dict[str, Channel]  # by the name of the transistor's width
    body_slope: jax.Array  # gmb / gm of the pair; every other source is tied to its body
    converged: jax.Array


def solve(circuit: Circuit) -> OperatingPoint:
    """Takes a fixed number of steps, so that a batch runs in lockstep, then checks the currents."""
    precision = jnp.finfo(circuit.vdd.dtype)
    extra = 2 if precision.bits > 32 else 0
    bias = _bias_overdrive(circuit, 3 + extra)
    tail, load = _input_stage(circuit, bias, 7 + extra)
    out, drop = _output_stage(circuit, bias, load, 4 + extra)

    pair, mirror, feed, body_slope = _input_channels(circuit, bias, tail, load)
    driver, sink = PMOS.channel(circuit.wo, load, drop), NMOS.channel(circuit.ws, bias, out)
    diode = NMOS.channel(circuit.wb, bias, THRESHOLD + bias)
    balances = (
        (diode.current, circuit.ibias),
        (pair.current, mirror.current),
        (2 * pair.current, feed.current),
        (driver.current, sink.current),
    )
    tolerance = float(precision.eps) ** 0.5
    balanced = (jnp.abs(inflow - outflow) < tolerance * outflow for inflow, outflow in balances)
    channels = {"wb": diode, "wi": pair, "wl": mirror, "wt": feed, "wo": driver, "ws": sink}
    return OperatingPoint(channels, body_slope, functools.reduce(jnp.logical_and, balanced))


def _bias_overdrive(circuit: Circuit, steps: int) -> jax.Array:
    def step(_: int, overdrive: jax.Array) -> jax.Array:
        diode = NMOS.channel(circuit.wb, overdrive, THRESHOLD + overdrive)
        return overdrive - (diode.current - circuit.ibias) / (diode.gm + diode.gds)

    return lax.fori_loop(0, steps, step, jnp.sqrt(2 * circuit.ibias / NMOS.beta(circuit.wb)))


def _input_channels(
    circuit: Circuit, bias: jax.Array, tail: jax.Array, load: jax.Array
) -> tuple[Channel, Channel, Channel, jax.Array]:
    threshold, body_slope = body_effect(tail)
    vds = circuit.vdd - THRESHOLD - load - tail
    pair = NMOS.channel(circuit.wi, COMMON_MODE - tail - threshold, vds)
    mirror = PMOS.channel(circuit.wl, load, THRESHOLD + load)
    return pair, mirror, NMOS.channel(circuit.wt, bias, tail), body_slope


def _input_guess(circuit: Circuit, bias: jax.Array) -> Pair:
    """The closed form for a saturated pair, with a linear body effect and no modulation."""
    ratio = circuit.wt / (2 * _SLOPE**2 * circuit.wi)
    saturated = _CUTOFF - bias * jnp.sqrt(ratio)
    half = _CUTOFF + ratio * bias
    triode = _CUTOFF**2 / (half + jnp.sqrt(jnp.maximum(half**2 - (1 + ratio) * _CUTOFF**2, 0)))
    tail = jnp.where(saturated > bias, saturated, triode)
    load = jnp.sqrt(NMOS.channel(circuit.wt, bias, tail).current / PMOS.beta(circuit.wl))
    # A weak mirror limits the current itself, and the tail sinks with it.
    limited = jnp.minimum(load, circuit.vdd - THRESHOLD)
    tail = tail * (limited / load) ** 2
    return tail, jnp.minimum(limited, circuit.vdd - THRESHOLD - tail)


def _input_stage(circuit: Circuit, bias: jax.Array, steps: int) -> Pair:
    """The tail's voltage and the mirror's overdrive."""

    def step(_: int, unknowns: Pair) -> Pair:
        tail, load = unknowns
        pair, mirror, feed, body_slope = _input_channels(circuit, bias, tail, load)
        into_tail = pair.current - 0.5 * feed.current
        into_mirror = pair.current - mirror.current
        by_tail = pair.gm * (1 + body_slope) + pair.gds
        g_feed, g_mirror = 0.5 * feed.gds, mirror.gm + mirror.gds
        inverse = 1 / (by_tail * g_mirror + g_feed * (pair.gds + g_mirror))
        tail_step = (into_tail * (pair.gds + g_mirror) - into_mirror * pair.gds) * inverse
        load_step = (into_mirror * (by_tail + g_feed) - into_tail * by_tail) * inverse
        tail = jnp.clip(tail + tail_step, 0, 0.1 * tail + 0.9 * _CUTOFF)
        return tail, jnp.clip(load + load_step, 0.1 * load, circuit.vdd - THRESHOLD - tail)

    return lax.fori_loop(0, steps, step, _input_guess(circuit, bias))


def _output_guess(circuit: Circuit, bias: jax.Array, load: jax.Array) -> Pair:
    """Exact if both transistors saturate; else the square law of the one pushed into triode."""
    ratio = PMOS.beta(circuit.wo) * load**2 / (NMOS.beta(circuit.ws) * bias**2)

    def ratio_at(out: jax.Array) -> jax.Array:
        return ratio * (1 + PMOS.modulation * (circuit.vdd - out)) / (1 + NMOS.modulation * out)

    at_low, at_high = ratio_at(bias), ratio_at(circuit.vdd - load)
    low = bias * (1 - jnp.sqrt(jnp.maximum(1 - at_low, 0)))
    between = (ratio * (1 + PMOS.modulation * circuit.vdd) - 1) / (
        NMOS.modulation + ratio * PMOS.modulation
    )
    out = jnp.where(at_low < 1, low, between)
    drop = load * (1 - jnp.sqrt(jnp.maximum(1 - 1 / at_high, 0)))
    high = at_high > 1
    return jnp.where(high, circuit.vdd - drop, out), jnp.where(high, drop, circuit.vdd - out)


def _output_stage(circuit: Circuit, bias: jax.Array, load: jax.Array, steps: int) -> Pair:
    """The output's distance from each rail: near one, a subtraction would lose its digits."""

    def step(_: int, distances: Pair) -> Pair:
        out, drop = distances
        driver, sink = PMOS.channel(circuit.wo, load, drop), NMOS.channel(circuit.ws, bias, out)
        rise = jnp.clip((driver.current - sink.current) / (driver.gds + sink.gds), -out, drop)
        return out + rise, drop - rise

    return lax.fori_loop(0, steps, step, _output_guess(circuit, bias, load))
