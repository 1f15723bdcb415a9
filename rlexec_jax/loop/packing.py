"""A pytree of small arrays as one array, so that reading it is one transfer."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlexec_jax.core.agent import static


class Packed(struct.PyTreeNode):
    words: jax.Array
    structure: Any = static()
    leaves: tuple[jax.ShapeDtypeStruct, ...] = static()

    def read(self) -> Any:
        """Wait for the device, and return the tree as NumPy arrays, with any axis for trials."""
        words = np.asarray(self.words.addressable_data(0))
        trials = words.shape[:-1]
        ends = np.cumsum([math.prod(leaf.shape) for leaf in self.leaves])
        arrays = [
            part.view(_word_type(leaf.dtype)).astype(leaf.dtype).reshape(trials + leaf.shape)
            for part, leaf in zip(np.split(words, ends[:-1], axis=-1), self.leaves, strict=True)
        ]
        return jax.tree.unflatten(self.structure, arrays)


def pack(tree: Any) -> Packed:
    leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, tree))
    words = [leaf.astype(_word_type(leaf.dtype)).ravel().view(jnp.uint32) for leaf in leaves]
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    return Packed(jnp.concatenate(words), structure, shapes)


def _word_type(dtype: Any) -> type:
    if jnp.issubdtype(dtype, jnp.floating):
        return np.float32
    return np.uint32 if jnp.issubdtype(dtype, jnp.unsignedinteger) else np.int32
