"""The level-1 (Shichman-Hodges) MOSFET. Voltages and currents of a PMOS are magnitudes."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

LENGTH = 0.5e-6
THRESHOLD = 0.45
GAMMA = 0.4
PHI = 0.8
# Per metre of width. Without an oxide thickness or junction areas, SPICE has no other capacitance.
SOURCE_OVERLAP = 0.6e-9
DRAIN_OVERLAP = 0.35e-9


class Channel(NamedTuple):
    """The drain current, and its derivatives by the overdrive and by the drain voltage."""

    current: jax.Array
    gm: jax.Array
    gds: jax.Array


@dataclass(frozen=True)
class Model:
    """SPICE's `kp` and `lambda`: all that differs between the two polarities."""

    kp: float
    modulation: float

    def beta(self, width: jax.Array) -> jax.Array:
        return self.kp / LENGTH * width

    def channel(self, width: jax.Array, overdrive: jax.Array, vds: jax.Array) -> Channel:
        """I = beta (overdrive - v/2) v (1 + lambda vds), where v = min(vds, overdrive).

        For overdrive >= 0 and vds >= 0: the caller names the terminals the way the current flows.
        """
        beta = self.beta(width)
        v = jnp.minimum(vds, overdrive)
        plain = beta * (overdrive - 0.5 * v) * v
        stretch = 1 + self.modulation * vds
        gds = beta * (overdrive - v) * stretch + plain * self.modulation
        return Channel(plain * stretch, beta * v * stretch, gds)


NMOS = Model(kp=280e-6, modulation=0.08)
PMOS = Model(kp=70e-6, modulation=0.10)


def body_effect(vsb: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The threshold with the source `vsb` >= 0 above the body, and its slope, which is gmb / gm."""
    root = jnp.sqrt(PHI + vsb)
    return THRESHOLD + GAMMA * (root - PHI**0.5), 0.5 * GAMMA / root
