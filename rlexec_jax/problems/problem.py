"""A world, its parameters and its targets."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlexec_jax.core.agent import static
from rlexec_jax.problems.parameters import Parameters
from rlexec_jax.problems.targets import Targets

World = Callable[[dict[str, Any]], Mapping[str, Any]]


class Problem(struct.PyTreeNode):
    """Its arrays are traced, so other targets or static values compile nothing."""

    targets: Targets
    values: dict[str, Any]
    """Of the static parameters, and the defaults of the randomized ones."""
    random: dict[str, Any]
    """The two ends of each randomized parameter's range."""
    corners: dict[str, Any]
    """For each parameter that corners set, its value at each; NaN where one leaves it alone."""
    parameters: Parameters = static()
    world: World = static()
    constants: tuple[tuple[str, Any], ...] = static(())
    """Static integers, strings and booleans, which a world may use for shapes and branches."""

    @property
    def num_corners(self) -> int:
        return max([1, *map(len, self.corners.values())])

    @property
    def num_hidden(self) -> int:
        """How many numbers a draw of the randomized parameters and the variations takes."""
        varied = any(parameter.variation for parameter in self.parameters.each)
        return len(self.random) + varied * len(self.parameters)

    def measure(self, design: jax.Array, hidden: jax.Array | None = None) -> dict[str, jax.Array]:
        """One design's measurements, with a first axis for the corners. `hidden` is in [0, 1]."""
        values = {name: jnp.asarray(value, design.dtype) for name, value in self.values.items()}
        if hidden is not None:
            for share, (name, (low, high)) in zip(
                hidden, sorted(self.random.items()), strict=False
            ):
                values[name] = jnp.asarray(low + share * (high - low), design.dtype)
            if len(hidden) > len(self.random):
                largest = np.float32([parameter.variation for parameter in self.parameters.each])
                design = design * (1 + largest * (2 * hidden[len(self.random) :] - 1))

        def at_corner(corner: dict[str, jax.Array]) -> dict[str, jax.Array]:
            changed = {name: jnp.where(jnp.isnan(x), values[name], x) for name, x in corner.items()}
            inputs = dict(self.constants) | values | changed | self.parameters.by_name(design)
            # A GPU would otherwise give a world's products ten bits.
            with jax.default_matmul_precision("highest"):
                measured = self.world(inputs)
            if not isinstance(measured, Mapping):
                raise TypeError(f"it must return a dict, not {type(measured).__name__}")
            return {name: jnp.asarray(x, design.dtype) for name, x in measured.items()}

        corners = {name: jnp.asarray(x, design.dtype) for name, x in self.corners.items()}
        if not corners:
            return {name: x[None] for name, x in at_corner({}).items()}
        return jax.vmap(at_corner)(corners)

    def targeted(self, measurements: Mapping[str, Any], xp: Any = jnp) -> Any:
        """Measurements [..., corner, *shape] as one array [..., corner, element]."""
        parts = []
        for target in self.targets.each:
            array = measurements[target.name]
            parts.append(array.reshape(*array.shape[: array.ndim - len(target.shape)], target.size))
        return xp.concatenate(parts, axis=-1)
