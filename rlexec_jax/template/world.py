"""The world: from one design to its measurements. Here, an aluminium tube held at one end."""

from typing import Any

import jax.numpy as jnp

STIFFNESS, DENSITY = 69e9, 2700.0


def simulate(p: dict[str, Any]) -> dict[str, Any]:
    """`p` has the parameters of `beam.toml`, in SI units. Return NaN for a design that fails."""
    width, height, length = p["width"], p["height"], p["length"]
    hole_width, hole_height = width - 2 * p["wall"], height - 2 * p["wall"]
    area = width * height - hole_width * hole_height
    inertia = (width * height**3 - hole_width * hole_height**3) / 12
    return {
        "mass": DENSITY * area * length,
        "stress": p["load"] * length * height / (2 * inertia),
        "deflection": p["load"] * length**3 / (3 * STIFFNESS * inertia),
        "frequency": 0.5596 * jnp.sqrt(STIFFNESS * inertia / (DENSITY * area)) / length**2,
    }
