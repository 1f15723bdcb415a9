"""The hidden layers' activations."""

from collections.abc import Callable
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

Activation = Literal["tanh", "relu", "swish", "gelu", "elu"]
Function = Callable[[jax.Array], jax.Array]

# tanh(x) = x P(x²) / Q(x²) up to `_SATURATED`: a fit with the least greatest relative error.
_P = (1.1993613e-05, 3.0021635e-03, 1.2972933e-01, 1.0)
_Q = (2.6429679e-07, 2.4596391e-04, 2.4023691e-02, 4.6306219e-01, 1.0)
_SATURATED = 7.5
# XLA splits so long a formula over threads, which for fewer elements costs more than it saves.
_FEWEST_FOR_THE_FIT = 2**15


def function_for(activation: Activation, on_a_cpu: bool) -> Function:
    if activation == "tanh":
        return _tanh_on_a_cpu if on_a_cpu else _tanh
    return getattr(nn, activation)


def _rational_tanh(x: jax.Array) -> jax.Array:
    """Within 1e-6, in three fifths of the time that XLA's takes on a CPU."""
    if x.size < _FEWEST_FOR_THE_FIT:
        return jnp.tanh(x)
    x = jnp.clip(x, -_SATURATED, _SATURATED)
    square = x * x

    def polynomial(highest: float, *others: float) -> jax.Array:
        total = jnp.full_like(square, highest)
        for term in others:
            total = total * square + term
        return total

    return x * polynomial(*_P) / polynomial(*_Q)


def _with_slope_from_value(tanh: Function) -> Function:
    """JAX's own rule keeps a second array for the backward pass."""
    function = jax.custom_jvp(jax.jit(tanh))
    function.defjvps(lambda tangent, y, _: tangent * (1 - y * y))
    return function


_tanh, _tanh_on_a_cpu = _with_slope_from_value(jnp.tanh), _with_slope_from_value(_rational_tanh)
