"""Named arrays and a description of them, in one file that is whole at every moment."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from rlexec_jax.store.files import replacing, strict_json

_DESCRIPTION = "description"


class Damaged(ValueError):
    pass


def write_arrays(path: Path, description: dict[str, Any], arrays: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    contents: dict[str, Any] = arrays | {_DESCRIPTION: np.array(strict_json(description))}
    with replacing(path) as file:
        np.savez(file.buffer, **contents)


def read_arrays(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with path.open("rb") as file:
            arrays = dict(np.load(file, allow_pickle=False))
        return json.loads(arrays.pop(_DESCRIPTION).item()), arrays
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise Damaged(f"{path} cannot be read") from error
