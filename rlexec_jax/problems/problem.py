"""A world, its parameters and its targets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlexec_jax.core.agent import static
from rlexec_jax.core.host import ask
from rlexec_jax.problems.parameters import Parameters
from rlexec_jax.problems.targets import Targets, TargetSet, Verdict

World = Callable[[dict[str, Any]], Mapping[str, Any]]


@dataclass(frozen=True)
class OnHost:
    """What the device knows of a world that runs on the host."""

    name: str
    shapes: tuple[tuple[str, tuple[int, ...]], ...]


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
    world: World | OnHost = static()
    constants: tuple[tuple[str, Any], ...] = static(())
    """Static integers, strings and booleans, which a world may use for shapes and branches."""
    stand_in: Any = None
    """A model of the world, which an agent trains on in its place."""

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
        if self.stand_in is not None:
            random = None if hidden is None or not self.random else hidden[: len(self.random)]
            return self.stand_in.measure(self, self.conditions(design, hidden)[0], random)
        world = self.world
        if isinstance(world, OnHost):
            like = {
                target.name: jax.ShapeDtypeStruct((self.num_corners, *target.shape), design.dtype)
                for target in self.targets.each
            }
            return ask((design, hidden), like)
        design, values = self.conditions(design, hidden)

        def at_corner(corner: dict[str, jax.Array]) -> dict[str, jax.Array]:
            # A GPU would otherwise give a world's products ten bits.
            with jax.default_matmul_precision("highest"):
                measured = world(self.inputs(design, values, corner))
            if not isinstance(measured, Mapping):
                raise TypeError(f"it must return a dict, not {type(measured).__name__}")
            return {name: jnp.asarray(x, design.dtype) for name, x in measured.items()}

        corners = {name: jnp.asarray(x, design.dtype) for name, x in self.corners.items()}
        if not corners:
            return {name: x[None] for name, x in at_corner({}).items()}
        return jax.vmap(at_corner)(corners)

    def conditions(self, design: Any, hidden: Any, xp: Any = jnp) -> tuple[Any, dict[str, Any]]:
        """The design with its hidden error, and the other parameters' values."""
        values = {name: xp.asarray(value, design.dtype) for name, value in self.values.items()}
        if hidden is not None:
            for share, (name, (low, high)) in zip(
                hidden, sorted(self.random.items()), strict=False
            ):
                values[name] = xp.asarray(low + share * (high - low), design.dtype)
            if len(hidden) > len(self.random):
                largest = np.float32([parameter.variation for parameter in self.parameters.each])
                design = design * (1 + largest * (2 * hidden[len(self.random) :] - 1))
        return design, values

    def inputs(
        self, design: Any, values: dict[str, Any], corner: dict[str, Any], xp: Any = jnp
    ) -> dict[str, Any]:
        """The argument of one call of the world."""
        changed = {name: xp.where(xp.isnan(x), values[name], x) for name, x in corner.items()}
        return dict(self.constants) | values | changed | self.parameters.by_name(design)

    def judge_exactly(self, wanted: TargetSet, measurements: Mapping[str, Any]) -> Verdict:
        with np.errstate(all="ignore"):
            return self.targets.judge(wanted, self.targeted(measurements, np), np)

    def targeted(self, measurements: Mapping[str, Any], xp: Any = jnp) -> Any:
        """Measurements [..., corner, *shape] as one array [..., corner, element]."""
        parts = []
        for target in self.targets.each:
            array = measurements[target.name]
            parts.append(array.reshape(*array.shape[: array.ndim - len(target.shape)], target.size))
        return xp.concatenate(parts, axis=-1)
