"""What a checkpoint's files hold, in an archive or as Orbax's own arrays."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from rlexec_jax.store import orbax_files
from rlexec_jax.store.checkpoints import Checkpoints, Label, layout_of

DTYPES = [bool, np.int8, np.uint32, np.float16, np.float32, np.complex64, jnp.bfloat16]


def save(weights, steps=1):
    items = dict.fromkeys(("weights", "best", "state"), weights)
    layout = {item: layout_of(item, tree) for item, tree in items.items()}
    store = Checkpoints(Path("store"))
    store.save(Label(1, steps, 0, 0, False, {}, {}, layout), items, keep=3)
    return store


@pytest.mark.parametrize("archived", [True, False])
def test_every_type_and_shape_comes_back_bit_for_bit(archived, monkeypatch):
    if not archived:
        monkeypatch.setattr(orbax_files, "MOST_BYTES_IN_ARCHIVE", 0)
    rng = np.random.default_rng(0)
    arrays = [
        np.asarray(rng.uniform(0, 100, shape)).astype(dtype).T
        for dtype in [*DTYPES, jnp.float8_e5m2]
        for shape in ((), (0, 2), (3, 5))
    ]
    checkpoint = save(arrays).load(print, wants_state=bool)
    assert len(list(Path("store").rglob("*.npz"))) == 3 * archived
    for found, given in zip(checkpoint.restore("state", arrays), arrays, strict=True):
        assert (found.dtype, found.shape) == (given.dtype, given.shape)
        assert found.tobytes() == given.tobytes()


def test_one_changed_bit_in_a_weight_is_noticed():
    older, newer = np.zeros(100, np.float32), np.arange(100, dtype=np.float32)
    save(older)
    store = save(newer, steps=2)
    path = store.paths()[0] / "weights" / "arrays.npz"
    content = bytearray(path.read_bytes())
    content[content.index(newer.tobytes()) + 200] ^= 1
    path.write_bytes(content)
    told = []
    np.testing.assert_array_equal(store.load(told.append).restore("weights", older), older)
    assert "is damaged" in told[0]
