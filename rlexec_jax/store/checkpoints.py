"""Orbax checkpoints. One appears whole, by a rename, or not at all."""

import importlib
import re
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlexec_jax.core import trees
from rlexec_jax.core.errors import BadInput, describe
from rlexec_jax.store.model import require_known_format

# Version 1 has no archives.
FORMAT_VERSION = 2
_NAME = re.compile(r"(?P<serial>\d+)-run-(?P<run>\d+)-step-\d+")


@dataclass(frozen=True)
class Label:
    """What a checkpoint says of itself."""

    run: int
    steps: int
    episodes: int
    updates: int
    """How often these weights were updated, in this run and those that it started from."""
    reached_limit: bool
    fit: dict[str, Any]
    """What the weights were made for."""
    settings: dict[str, Any]
    """What must be the same for the run to go on."""
    layout: dict[str, dict[str, str]]
    """The dtype and shape of every array, by item and name."""


@dataclass(frozen=True)
class Checkpoint:
    label: Label
    arrays: dict[str, dict[str, np.ndarray]]

    def restore[Tree](self, item: str, like: Tree) -> Tree:
        """The item's arrays, in a tree such as `like`, whose layout must be the saved one."""
        leaves = [
            self.arrays[item][name] if leaf.size else np.zeros(leaf.shape)
            for name, leaf in trees.named_leaves({item: like}).items()
        ]
        return trees.from_host(trees.shaped_like(like, leaves), like)


def import_orbax() -> None:
    """It is slow to import, so a first run does that while it waits for its programs."""
    importlib.import_module("rlexec_jax.store.orbax_files")


def layout_of(item: str, tree: Any) -> dict[str, str]:
    return trees.signatures({item: tree})


class Checkpoints:
    """A folder of checkpoints, each with the items `weights`, `best` and `state`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    def paths(self, run: int | None = None) -> list[Path]:
        """Newest first."""
        matches = filter(None, (_NAME.fullmatch(path.name) for path in self._folder.glob("*")))
        ordered = sorted(matches, key=lambda match: -int(match["serial"]))
        return [self._folder / match[0] for match in ordered if run in (None, int(match["run"]))]

    def save(self, label: Label, items: dict[str, Any], keep: int) -> None:
        from rlexec_jax.store import orbax_files

        previous = self.paths()
        serial = _number(previous[0], "serial") + 1 if previous else 1
        self._clear_leftovers()
        stored = {item: _to_stored({item: tree}) for item, tree in items.items()}
        try:
            orbax_files.write(
                self._folder / f"{serial:06}-run-{label.run}-step-{label.steps}",
                {"format_version": FORMAT_VERSION, **asdict(label)},
                stored,
            )
            self._prune(keep)
        finally:
            self._clear_leftovers()

    def load(
        self,
        notify: Callable[[str], None],
        run: int | None = None,
        wants_state: Callable[[Label], bool] = lambda label: False,
    ) -> Checkpoint | None:
        """The newest checkpoint that can be read. Its state may be large, or pruned."""
        damaged: dict[Path, str] = {}
        # Listed anew each time: a writer may have replaced the checkpoints in the meantime.
        while path := next((path for path in self.paths(run) if path not in damaged), None):
            try:
                checkpoint = _read(path, wants_state)
            except BadInput, ImportError:
                raise
            except Exception as error:
                damaged[path] = describe(error)
                continue
            for lost in filter(Path.exists, damaged):
                notify(f"Checkpoint {lost.name} is damaged; using {path.name} instead.")
            return checkpoint
        if damaged:
            raise BadInput(
                f"no checkpoint in {self._folder} can be read ({next(iter(damaged.values()))}). "
                "Train with --fresh to start again."
            )
        return None

    def _prune(self, keep: int) -> None:
        """Keep the newest few whole, and the weights of the last one of every run."""
        runs_seen = set()
        for age, path in enumerate(self.paths()):
            run = _number(path, "run")
            doomed = path if run in runs_seen else path / "state"
            runs_seen.add(run)
            if age >= keep and doomed.exists():
                doomed.rename(self._folder / f"{path.name}.deleted")

    def _clear_leftovers(self) -> None:
        for pattern in ("*.deleted", "*.orbax-checkpoint-tmp*"):
            for path in self._folder.glob(pattern):
                shutil.rmtree(path, ignore_errors=True)


def _number(path: Path, part: str) -> int:
    return int(next(_NAME.finditer(path.name))[part])


def _read(path: Path, wants_state: Callable[[Label], bool]) -> Checkpoint:
    from rlexec_jax.store import orbax_files

    record = orbax_files.read_label(path)
    require_known_format(record, path, FORMAT_VERSION)
    del record["format_version"]
    label = Label(**record)
    # Only `state` is ever pruned: any other item that is missing means damage.
    wanted = ["weights", "best"] + ["state"] * (wants_state(label) and (path / "state").exists())
    arrays = {x: orbax_files.read_item(path, x) if label.layout[x] else {} for x in wanted}
    return Checkpoint(label, arrays)


def _to_stored(tree: Any) -> dict[str, np.ndarray]:
    """NumPy arrays by name, which load on any devices. Orbax refuses empty ones."""
    named = trees.named_leaves(trees.to_host(tree))
    return {name: array for name, array in named.items() if array.size}
