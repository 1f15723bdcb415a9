"""A perceptron as one kernel forward and one backward, for NVIDIA Hopper GPUs.

Operands are float16 and sums float32: the ten bits of TF32, which XLA uses by default.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from rlexec_jax.networks import layer_norm
from rlexec_jax.networks.fused.coverage import device_problem, why_not
from rlexec_jax.networks.fused.plan import MOST_INPUTS, padded, sizes_of
from rlexec_jax.networks.layer_norm import Pair

__all__ = ["device_problem", "perceptron", "together", "why_not"]


def perceptron(
    layers: Sequence[Pair], rows: jax.Array, activation: str, norms: Sequence[Pair] = ()
) -> jax.Array:
    """Hidden layers with the activation, then a linear one. `rows` may have any leading shape.

    `norms` is empty, or has the scale and offset that normalise each hidden layer.
    It has first derivatives, in reverse mode only. Differentiate it on the whole batch: the
    gradient of its `vmap` is right, but takes a block of the GPU for each element.
    """
    if norms:
        layers = layer_norm.centred(layers)
    kernels, biases = (
        [part.astype(jnp.float32) for part in parts] for parts in zip(*layers, strict=True)
    )
    biases[-1:-1] = [
        part.astype(jnp.float32) for parts in zip(*norms, strict=True) for part in parts
    ]
    sizes = sizes_of(kernels)
    if reason := why_not(sizes, activation):
        raise ValueError(f"The fused kernel cannot run this network: {reason}")
    if rows.shape[-1:] != sizes[:1]:
        raise ValueError(f"Rows of shape {rows.shape} do not fit {sizes[0]} inputs")
    # The kernel's results would pass for replicated, and JAX would not sum their gradients.
    if any(jax.typeof(part).manual_axis_type.varying for part in (rows, *kernels, *biases)):
        raise ValueError("Under shard_map, the fused kernel needs check_vma=False")

    # Pallas is slow to import, and its interface differs between versions of JAX.
    from rlexec_jax.networks.fused.transforms import network

    rows = rows.astype(jnp.float32)
    if sizes[0] > MOST_INPUTS:
        # So wide a layer would crowd shared memory, and is a product that XLA does well.
        rows, kernels[0] = rows @ kernels[0], jnp.eye(sizes[1], dtype=jnp.float32)
    return network(activation, kernels, biases, rows)


def together(
    networks: Sequence[Sequence[Pair]], rows: jax.Array, activation: str
) -> list[jax.Array]:
    """Each network's `perceptron`, in one launch. They may differ only in their outputs."""
    widths = [len(layers[-1][1]) for layers in networks]

    def widened(layers: Sequence[Pair]) -> list[Pair]:
        *hidden, (kernel, bias) = ((kernel, bias) for kernel, bias in layers)
        return [*hidden, (padded(kernel, len(kernel), max(widths)), padded(bias, max(widths)))]

    stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *map(widened, networks))
    outputs = jax.vmap(lambda layers: perceptron(layers, rows, activation))(stacked)
    return [outputs[index, ..., :width] for index, width in enumerate(widths)]
