"""An aluminium heat sink with plate fins in a fan's flow. SI units, and degrees Celsius."""

import jax.numpy as jnp

CONDUCTIVITY, DENSITY = 200.0, 2700.0
AIR_CONDUCTIVITY, AIR_VISCOSITY, AIR_HEAT_PER_VOLUME = 0.027, 1.9e-5, 1150.0


def simulate(p):
    fins, height, length, thickness = p["fins"], p["height"], p["length"], p["thickness"]
    gap = (p["width"] - fins * thickness) / (fins - 1)
    gap = jnp.where(gap > 0, gap, jnp.nan)

    # Laminar flow between plates, driven by a fan whose pressure falls as its flow rises.
    resistance = 12 * AIR_VISCOSITY * length / (gap**3 * height * (fins - 1))
    flow = p["fan_pressure"] / (resistance + p["fan_pressure"] / p["fan_flow"])
    transfer = 7.54 * AIR_CONDUCTIVITY / (2 * gap)
    reach = height * jnp.sqrt(2 * transfer / (CONDUCTIVITY * thickness))
    conductance = transfer * 2 * fins * height * length * jnp.tanh(reach) / reach
    capacity = AIR_HEAT_PER_VOLUME * flow
    rise = p["power"] / (capacity * -jnp.expm1(-conductance / capacity))
    return {
        "temperature": p["ambient"] + rise,
        "mass": DENSITY * length * (p["width"] * 4e-3 + fins * height * thickness),
        "envelope": jnp.stack([height + 4e-3, length]),
    }
