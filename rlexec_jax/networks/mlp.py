"""The multi-layer perceptron that every built-in agent uses."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from rlexec_jax.networks import columns, fused, layer_norm
from rlexec_jax.networks.activations import Activation, function_for
from rlexec_jax.networks.layer_norm import Norm

Route = Literal["rows", "columns", "fused"]


class Layer(NamedTuple):
    kernel: jax.Array
    bias: jax.Array


def wants_float32() -> bool:
    """Whether the user has told JAX not to round the operands of products."""
    return jax.config.jax_default_matmul_precision in ("highest", "float32")


def perceptron(
    layers: Sequence[Layer],
    rows: jax.Array,
    activation: Activation,
    route: Route = "rows",
    norms: Sequence[Norm] = (),
    coarse: bool = False,
) -> jax.Array:
    """Hidden layers with the activation, then a linear one. Every route gives the same values.

    `norms` is empty, or has the layer normalisation before each hidden layer's activation.
    `coarse` lets the route by columns take gradients in bfloat16.
    """
    function = function_for(activation, on_a_cpu=route == "columns")
    if route == "fused":
        return fused.perceptron(layers, rows, activation, norms)
    if route == "columns" and len(rows.shape) > 1:
        return columns.perceptron(layers, rows, function, norms, coarse)
    for index, layer in enumerate(layers[:-1]):
        rows = rows @ layer.kernel + layer.bias
        rows = function(layer_norm.of_rows(rows, norms[index]) if norms else rows)
    return rows @ layers[-1].kernel + layers[-1].bias


class MLP(nn.Module):
    hidden: tuple[int, ...]
    outputs: int
    activation: Activation
    route: Route
    coarse: bool = False
    output_gain: float = 1.0
    normalised: bool = False

    def __call__(self, rows: jax.Array) -> jax.Array:
        layers, norms = self.weights(rows.shape[-1])
        return perceptron(layers, rows, self.activation, self.route, norms, self.coarse)

    @nn.compact
    def weights(self, inputs: int) -> tuple[list[Layer], list[Norm]]:
        sizes = (inputs, *self.hidden, self.outputs)
        gains = (math.sqrt(2),) * len(self.hidden) + (self.output_gain,)
        layers = [
            Layer(
                self._param(f"kernel_{i}", nn.initializers.orthogonal(gain), *sizes[i : i + 2]),
                self._param(f"bias_{i}", nn.initializers.zeros, sizes[i + 1]),
            )
            for i, gain in enumerate(gains)
        ]
        norms = [
            Norm(
                self._param(f"scale_{i}", nn.initializers.ones, size),
                self._param(f"offset_{i}", nn.initializers.zeros, size),
            )
            for i, size in enumerate(self.hidden if self.normalised else ())
        ]
        return layers, norms

    def _param(self, name: str, initialise: Callable[..., jax.Array], *shape: int) -> jax.Array:
        """`param` would trace the initialiser at every use, only to check the shape."""
        return self.variable(
            "params", name, lambda: initialise(self.make_rng("params"), shape, jnp.float32)
        ).value
