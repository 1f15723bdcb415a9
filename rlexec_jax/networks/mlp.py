"""The multi-layer perceptron that every built-in agent uses."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from rlexec_jax.networks import columns, fused

Activation = Literal["tanh", "relu", "swish", "gelu", "elu"]
Route = Literal["rows", "columns", "fused"]


class Layer(NamedTuple):
    kernel: jax.Array
    bias: jax.Array


@jax.custom_jvp
def _tanh(x: jax.Array) -> jax.Array:
    return jnp.tanh(x)


# JAX's own rule keeps a second array for the backward pass.
_tanh.defjvps(lambda tangent, y, _: tangent * (1 - y * y))


def perceptron(
    layers: Sequence[Layer], rows: jax.Array, activation: Activation, route: Route = "rows"
) -> jax.Array:
    """Hidden layers with the activation, then a linear one. Every route computes the same."""
    function = _tanh if activation == "tanh" else getattr(nn, activation)
    if route == "fused":
        return fused.perceptron(layers, rows, activation)
    if route == "columns" and len(rows.shape) > 1:
        return columns.perceptron(layers, rows, function)
    for layer in layers[:-1]:
        rows = function(rows @ layer.kernel + layer.bias)
    return rows @ layers[-1].kernel + layers[-1].bias


class MLP(nn.Module):
    hidden: tuple[int, ...]
    outputs: int
    activation: Activation
    route: Route
    output_gain: float = 1.0

    @nn.compact
    def __call__(self, rows: jax.Array) -> jax.Array:
        sizes = (rows.shape[-1], *self.hidden, self.outputs)
        gains = (math.sqrt(2),) * len(self.hidden) + (self.output_gain,)
        layers = [
            Layer(
                self.param(f"kernel_{i}", nn.initializers.orthogonal(gain), sizes[i : i + 2]),
                self.param(f"bias_{i}", nn.initializers.zeros, (sizes[i + 1],), jnp.float32),
            )
            for i, gain in enumerate(gains)
        ]
        return perceptron(layers, rows, self.activation, self.route)
