"""An item of a checkpoint as one NumPy archive, which is quicker to write than many arrays."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp

from rlexec_jax.store.arrays import read_arrays, write_arrays

FILE = "arrays.npz"


@dataclass
class ArchiveSave(ocp.args.CheckpointArgs):
    arrays: dict[str, np.ndarray]


class ArchiveHandler(ocp.CheckpointHandler):
    def save(self, directory: PathLike[str], args: ArchiveSave) -> None:
        # The format has no name for JAX's own types, such as bfloat16.
        dtypes = {name: array.dtype.name for name, array in args.arrays.items()}
        plain = {
            name: array.view(f"V{array.itemsize}") if array.dtype.isbuiltin == 2 else array
            for name, array in args.arrays.items()
        }
        write_arrays(Path(directory, FILE), dtypes, plain)

    def restore(self, directory: PathLike[str]) -> dict[str, np.ndarray]:
        dtypes, arrays = read_arrays(Path(directory, FILE))
        return {name: arrays[name].view(dtype) for name, dtype in dtypes.items()}
