"""How a network is laid out for the kernel, and what fits where.

Every hidden layer is padded with zeros to one width, 64 or 128. A padded unit stays at zero under
both activations. The weights lie side by side in one matrix with a row for each hidden unit, so
all but the last layer's are transposed: a matrix instruction needs its rows in multiples of 64,
but its columns only in multiples of 16.

A block has 227 KiB of shared memory. The largest network's backward pass takes 196: 104 for the
weights, 68 for a tile's inputs, activations and cotangent, 16 for one delta, and 8 for the rest.
Layer normalisation takes 12 more.

`biases` are all of a network's vectors: the hidden layers' biases, then any normalisation's scales
and offsets, and the last layer's bias.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import jax
import jax.numpy as jnp

MOST_INPUTS = 128
MOST_UNITS = 128
MOST_HIDDEN_LAYERS = 3
MOST_OUTPUTS = 32

TILE = 64  # rows that one matrix instruction takes
STRIP = 16  # columns that it sums over
NARROW = 8  # up to this many inputs or outputs stay unpadded in global memory

_THREADS = 128
# Of a thread's 255 registers; the rest go to addresses, scales and loop counters.
_REGISTERS_FOR_MATRICES = 176


def sizes_of(kernels: Sequence[jax.Array]) -> tuple[int, ...]:
    return (kernels[0].shape[0], *(kernel.shape[1] for kernel in kernels))


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def padded(array: jax.Array, *shape: int) -> jax.Array:
    return jnp.pad(array, [(0, new - old) for old, new in zip(array.shape, shape, strict=True)])


def side_by_side(widths: Sequence[int]) -> list[slice]:
    """The columns that each of several matrices takes when they are joined."""
    return [slice(end - width, end) for width, end in zip(widths, accumulate(widths), strict=True)]


@dataclass(frozen=True)
class Plan:
    sizes: tuple[int, ...]
    activation: str
    normalised: bool

    @classmethod
    def of(cls, activation: str, kernels: Sequence[jax.Array], biases: Sequence[jax.Array]) -> Plan:
        return cls(sizes_of(kernels), activation, len(biases) > len(kernels))

    @property
    def vectors(self) -> int:
        """How many the hidden layers have."""
        return self.depth * (3 if self.normalised else 1)

    @property
    def keeps_scale(self) -> bool:
        """Whether scaled inputs give scaled activations, as in relu(z / s) = relu(z) / s."""
        return self.activation == "relu" and not self.normalised

    def norm_of(self, layer: int) -> tuple[int, int]:
        """The places of a layer's scale and offset among the vectors."""
        return self.depth + layer, 2 * self.depth + layer

    @property
    def depth(self) -> int:
        """The number of hidden layers, and so the index of the last layer."""
        return len(self.sizes) - 2

    @property
    def units(self) -> int:
        return round_up(max(self.sizes[1:-1]), TILE)

    @property
    def widths(self) -> tuple[int, ...]:
        """Columns of each layer's weights. The ends are also the padded inputs and outputs."""
        inputs, outputs = round_up(self.sizes[0], STRIP), round_up(self.sizes[-1], STRIP)
        return (inputs, *[self.units] * (self.depth - 1), outputs)

    def pack(self, kernels: Sequence[jax.Array], biases: Sequence[jax.Array]) -> jax.Array:
        """The weights, and below them a row for each vector of the hidden layers."""
        turned = [*(kernel.T for kernel in kernels[:-1]), kernels[-1]]
        parts = [padded(part, self.units, n) for part, n in zip(turned, self.widths, strict=True)]
        columns = max(sum(self.widths), self.units)
        weights = padded(jnp.concatenate(parts, axis=1), self.units, columns)
        return jnp.concatenate([weights, *(padded(bias[None], 1, columns) for bias in biases[:-1])])

    def unpack(self, layer: int, part: jax.Array) -> jax.Array:
        """A layer's share of the packed matrix, in the shape of its kernel."""
        inputs, outputs = self.sizes[layer : layer + 2]
        return (part if layer == self.depth else part.T)[:inputs, :outputs]

    def in_registers(self, layers: Sequence[int]) -> tuple[int, ...]:
        """Those of `layers` whose gradients fit in registers for a whole pass over the rows."""
        # A tile in float32 and its float16 copy are live together, beside the biases' gradients.
        # Normalisation keeps its own values too.
        tile = TILE * max(self.units, *self.widths) * (5 if self.normalised else 3) // 2
        room = _REGISTERS_FOR_MATRICES * _THREADS - tile - self.units * STRIP
        narrowest_first = sorted(layers, key=lambda layer: self.widths[layer])
        needs = accumulate(self.units * self.widths[layer] for layer in narrowest_first)
        return tuple(i for i, need in zip(narrowest_first, needs, strict=True) if need <= room)


def blocks_for(rows: int, most: int) -> int:
    """The fewest blocks that finish as soon as `most` would."""
    tiles_each = math.ceil(rows / TILE / max(most, 1))
    return math.ceil(rows / TILE / tiles_each)


def stored_width(size: int) -> int:
    """Of a matrix of inputs or outputs in global memory."""
    return size if size <= NARROW else round_up(size, STRIP)


def tiled(rows: jax.Array) -> jax.Array:
    """Rows of any leading shape as a matrix of whole tiles."""
    flat = rows.reshape(-1, rows.shape[-1])
    whole = padded(flat, round_up(max(len(flat), 1), TILE), stored_width(flat.shape[1]))
    # XLA would hand over a slice of a larger array where it lies, and Mosaic GPU refuses an
    # operand that is not aligned to 256 bytes.
    return jax.lax.optimization_barrier(whole)


def untiled(matrix: jax.Array, leading: tuple[int, ...], width: int) -> jax.Array:
    return matrix[: math.prod(leading), :width].reshape(*leading, width)
