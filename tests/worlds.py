"""Small worlds whose right answers are known, and configurations for them."""

import jax.numpy as jnp


def plank(p):
    width, height = p["width"], p["height"]
    return {
        "area": width * height,
        "stress": p["load"] / (width * height**2),
        "sides": jnp.stack([width, height]),
        "table": jnp.outer(jnp.stack([width, height]), jnp.array([1.0, -1.0])),
    }


def plank_by_hand(width, height, load=6.0):
    return {"area": width * height, "stress": load / (width * height**2)}


def problem(world=plank, parameters=None, targets=None, corners=(), env=None, **executor):
    usual = {
        "width": {"min": 0.5, "max": 2.5},
        "height": {"min": 0.1, "max": 10, "scale": "log"},
        "load": {"value": 6.0},
    }
    table = {
        "world": world,
        "parameters": usual | (parameters or {}),
        "targets": targets or {"area": {"max": 3}, "stress": {"min": 0.1, "max": 0.6}},
        "corners": list(corners),
    }
    return {"model": "m", "problem": table, "env": env or {}, "executor": executor}
