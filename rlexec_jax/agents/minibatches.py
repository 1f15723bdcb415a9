"""Random minibatches without a sort."""

import jax
import jax.numpy as jnp


def minibatch_rows(
    key: jax.Array,
    shape: tuple[int, int],
    epochs: int,
    minibatches: int,
    devices: int = 1,
    device: jax.Array | int = 0,
    padding: int = 0,
) -> jax.Array:
    """Indices into a flattened [time, environment] rollout: one row for each gradient step.

    Each run of `minibatches` successive steps gives one step to every minibatch, starting from a
    random one. So an epoch visits each step once, and every minibatch covers all environments and
    times. A device takes its share of the draw, so the number of devices changes no minibatch.
    Nor does `padding`, the environments at the end that only even out the devices.
    """
    steps, size = shape
    runs = steps * size // minibatches
    spare = steps * padding // minibatches
    bits = jax.random.bits(key, (epochs, devices * runs - spare), jnp.uint32)
    offsets = jnp.pad(bits, ((0, 0), (0, spare))).reshape(epochs, devices, runs)[:, device] >> 8
    place = (offsets.astype(jnp.int32)[:, None] + jnp.arange(minibatches)[:, None]) % minibatches
    environment, time = jnp.divmod(jnp.arange(runs) * minibatches + place, steps)
    rows = time * size + environment
    if steps % minibatches == 0:
        # The same rows, in an order that reads memory nearly in sequence.
        rows = rows.reshape(epochs, minibatches, size, -1).swapaxes(2, 3)
    return rows.reshape(epochs * minibatches, runs)
