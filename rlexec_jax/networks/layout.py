"""What the agents' networks share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax

from rlexec_jax.core.spaces import Space
from rlexec_jax.networks import fused
from rlexec_jax.networks.activations import Activation
from rlexec_jax.networks.encoding import Features
from rlexec_jax.networks.mlp import MLP, Route


@dataclass(frozen=True)
class Layout:
    observation_space: Space
    hidden: tuple[int, ...]
    activation: Activation
    conv: tuple[tuple[int, int, int], ...]
    route: Route
    coarse: bool
    """Whether gradients between hidden layers may be taken in bfloat16."""

    def features(self, **options: Any) -> Features:
        return Features(self.observation_space, self.conv, self.route, **options)

    def perceptron(self, outputs: int, **options: Any) -> MLP:
        return MLP(self.hidden, outputs, self.activation, self.route, self.coarse, **options)

    def outputs(self, perceptrons: Sequence[MLP], rows: jax.Array) -> list[jax.Array]:
        """Of each perceptron for the same rows, which the fused kernel takes in one launch."""
        if self.route != "fused":
            return [perceptron(rows) for perceptron in perceptrons]
        layers = [perceptron.weights(rows.shape[-1])[0] for perceptron in perceptrons]
        return fused.together(layers, rows, self.activation)
