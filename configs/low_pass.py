"""A Sallen-Key low-pass filter around an ideal amplifier."""

import jax.numpy as jnp


def simulate(p):
    gain = 1 + p["r_feedback"] / p["r_ground"]
    time_constant = jnp.sqrt(p["r1"] * p["c1"]) * jnp.sqrt(p["r2"] * p["c2"])
    damping = (p["r1"] + p["r2"]) * p["c2"] + (1 - gain) * p["r1"] * p["c1"]
    return {
        "cutoff": 1 / (2 * jnp.pi * time_constant),
        # Without damping it oscillates: NaN marks the evaluation as failed.
        "q": jnp.where(damping > 0, time_constant / damping, jnp.nan),
        "gain": gain,
        "capacitance": p["c1"] + p["c2"],
    }
