"""The circuit: its adjustable values, and how its transistors are wired."""

from typing import NamedTuple

import jax

COMMON_MODE = 0.9
CONDITIONS = {"vdd": 1.8, "ibias": 30e-6, "cload": 10e-12}


class Circuit(NamedTuple):
    """Values in SI units."""

    wl: jax.Array  # widths: the PMOS mirror that loads the input pair
    wi: jax.Array  # the NMOS input pair
    wo: jax.Array  # the PMOS that drives the output
    wt: jax.Array  # the pair's tail
    wb: jax.Array  # the diode that turns `ibias` into the gate voltage of tail and sink
    ws: jax.Array  # the output's current sink
    cm: jax.Array  # the Miller capacitor, from `first` to `out`
    vdd: jax.Array
    ibias: jax.Array
    cload: jax.Array


# Width, drain, gate, source. Every body is on its rail.
TRANSISTORS = (
    ("wi", "mirror", "minus", "tail"),
    ("wi", "first", "plus", "tail"),
    ("wl", "mirror", "mirror", "supply"),
    ("wl", "first", "mirror", "supply"),
    ("wt", "tail", "bias", "ground"),
    ("wo", "out", "first", "supply"),
    ("ws", "out", "bias", "ground"),
    ("wb", "bias", "bias", "ground"),
)
