"""Which networks, versions and devices the kernel covers."""

from typing import Any

import jax

from rlexec_jax.networks.fused.plan import MOST_HIDDEN_LAYERS, MOST_OUTPUTS, MOST_UNITS

_ACTIVATIONS = ("tanh", "relu")


def why_not(sizes: tuple[int, ...], activation: str) -> str | None:
    """Why the kernel cannot run layers of these sizes (inputs, hidden..., outputs), if so."""
    hidden = sizes[1:-1]
    # Mosaic GPU is experimental: its interface changes from one release to the next.
    if not (0, 11, 2) <= jax.__version_info__ < (0, 12):
        return f"it needs jax 0.11.2 or a later 0.11, not {jax.__version__}"
    if activation not in _ACTIVATIONS:
        return f"it has {' and '.join(_ACTIVATIONS)}, not {activation}"
    if not 1 <= len(hidden) <= MOST_HIDDEN_LAYERS:
        return f"it takes 1 to {MOST_HIDDEN_LAYERS} hidden layers, not {len(hidden)}"
    if min(sizes) < 1:
        return "a layer is empty"
    if max(hidden) > MOST_UNITS:
        return f"it takes hidden layers up to {MOST_UNITS} wide, not {max(hidden)}"
    if sizes[-1] > MOST_OUTPUTS:
        return f"it takes up to {MOST_OUTPUTS} outputs, not {sizes[-1]}"
    return None


def device_problem(device: Any) -> str | None:
    """Why this JAX device cannot run the kernel, if so."""
    if device.platform != "gpu":
        return f"it needs an NVIDIA Hopper GPU, not a {device.platform.upper()}"
    # Later GPUs dropped Hopper's matrix instruction, so newer is no better.
    if getattr(device, "compute_capability", None) != "9.0":
        return f"it needs an NVIDIA Hopper GPU (compute capability 9.0), not {device.device_kind}"
    return None
