"""One checkpoint's files: its label, and its items of named arrays."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import orbax.checkpoint as ocp

from rlexec_jax.store.arrays import read_arrays, write_arrays

# Orbax's own arrays are compressed, and written in parallel, which pays for larger items.
MOST_BYTES_IN_ARCHIVE = 2**24
_ARCHIVE = "arrays.npz"

Arrays = dict[str, np.ndarray]


def write(path: Path, label: dict[str, Any], items: dict[str, Arrays]) -> None:
    saves = {item: _saving(arrays) for item, arrays in items.items() if arrays}
    _checkpointer().save(path, args=ocp.args.Composite(label=ocp.args.JsonSave(label), **saves))


def read_label(path: Path) -> dict[str, Any]:
    return dict(_restore(path, "label", ocp.args.JsonRestore()))


def read_item(path: Path, item: str) -> Arrays:
    if (path / item / _ARCHIVE).exists():
        return _ArchiveHandler().restore(path / item)
    return _restore(path, item, ocp.args.PyTreeRestore())


@dataclass
class _ArchiveSave(ocp.args.CheckpointArgs):
    arrays: Arrays


class _ArchiveHandler(ocp.CheckpointHandler):
    """An item as one NumPy archive, which is quicker to write than many arrays."""

    def save(self, directory: PathLike[str], args: _ArchiveSave) -> None:
        # The format has no name for JAX's own types, such as bfloat16.
        dtypes = {name: array.dtype.name for name, array in args.arrays.items()}
        plain = {
            name: array.view(f"V{array.itemsize}") if array.dtype.isbuiltin == 2 else array
            for name, array in args.arrays.items()
        }
        write_arrays(Path(directory, _ARCHIVE), dtypes, plain)

    def restore(self, directory: PathLike[str]) -> Arrays:
        dtypes, arrays = read_arrays(Path(directory, _ARCHIVE))
        return {name: arrays[name].view(dtype) for name, dtype in dtypes.items()}


def _saving(arrays: Arrays) -> Any:
    small = sum(array.nbytes for array in arrays.values()) <= MOST_BYTES_IN_ARCHIVE
    return _ArchiveSave(arrays) if small else ocp.args.PyTreeSave(arrays)


def _restore(path: Path, item: str, how: Any) -> Any:
    return _checkpointer().restore(path, args=ocp.args.Composite(**{item: how}))[item]


def _checkpointer() -> Any:
    """For this process alone: by default Orbax waits for all the others of a run."""
    own = ocp.multihost.process_index()
    alone = {"multiprocessing_options": ocp.options.MultiprocessingOptions(own, {own})}
    registry = ocp.DefaultCheckpointHandlerRegistry()
    for handler, kinds in (
        (ocp.JsonCheckpointHandler(**alone), (ocp.args.JsonSave, ocp.args.JsonRestore)),
        (ocp.PyTreeCheckpointHandler(**alone), (ocp.args.PyTreeSave, ocp.args.PyTreeRestore)),
        (_ArchiveHandler(), (_ArchiveSave,)),
    ):
        for kind in kinds:
            registry.add(None, kind, handler)
    options = ocp.CompositeOptions(**alone)
    handler = ocp.CompositeCheckpointHandler(handler_registry=registry, composite_options=options)
    return ocp.Checkpointer(handler, **alone)
