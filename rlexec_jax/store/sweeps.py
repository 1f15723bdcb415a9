"""A sweep's folder: a journal of its trials, and their arrays, stacked a wave to a file."""

import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from flax import serialization

from rlexec_jax.core.errors import BadInput, describe
from rlexec_jax.store.files import read_json, replacing, write_json
from rlexec_jax.store.lines import JsonLines
from rlexec_jax.store.model import FORMAT_VERSION, Model, require_known_format


@dataclass
class Trial:
    trial: int
    """Its number among all the trials of the model."""
    overrides: dict[str, Any]
    seed: int
    finish: str | None = None
    message: str | None = None
    scores: list[float] = field(default_factory=list)
    """One for each round that it has completed."""
    steps: int = 0
    episodes: int = 0
    mean_return: float | None = None
    dropped: bool = False
    wave: str | None = None
    row: int = 0


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.results_path = path / "results.json"
        self.metrics_path = path / "metrics.jsonl"
        self._journal_path = path / "journal.jsonl"

    def results(self) -> dict[str, Any] | None:
        if not self.results_path.exists():
            return None
        results = read_json(self.results_path)
        require_known_format(results, self.results_path)
        return results

    def write_results(self, results: dict[str, Any]) -> None:
        self.path.mkdir(exist_ok=True)
        write_json(self.results_path, {"format_version": FORMAT_VERSION} | results)

    def recorded(self) -> dict[int, Trial]:
        """Each trial's last record. A kill may have cut the last line short."""
        trials: dict[int, Trial] = {}
        with suppress(FileNotFoundError, ValueError), self._journal_path.open("rb") as file:
            for line in file:
                trials |= {
                    record["trial"]: Trial(**record) for record in json.loads(line)["trials"]
                }
        return trials

    def record(self, trials: Iterable[Trial]) -> None:
        """One line, so that a wave is recorded whole or not at all."""
        self._journal.write([{"trials": [asdict(trial) for trial in trials]}])
        self._journal.wait()

    def open(self) -> None:
        self._journal = JsonLines(self._journal_path, lambda line: True)

    def close(self) -> None:
        self._journal.close()

    def write_wave(self, parts: dict[str, Any]) -> str:
        """`parts` has `weights`, and for trials that go on, `state`. Returns the wave's name."""
        name = uuid.uuid4().hex[:12]
        (self.path / "waves").mkdir(exist_ok=True)
        for part, content in parts.items():
            with replacing(self.path / "waves" / f"{name}.{part}") as file:
                file.buffer.write(serialization.msgpack_serialize(content))
        return name

    def read_wave(self, name: str, part: str) -> dict[str, Any]:
        path = self.path / "waves" / f"{name}.{part}"
        try:
            return serialization.msgpack_restore(path.read_bytes())
        except Exception as error:
            raise BadInput(
                f"{path} cannot be read ({describe(error)}). Sweep with --fresh to start again."
            ) from error

    def prune(self, trials: list[Trial]) -> None:
        """Keep the weights of every trial, and the rest only of those that go on."""
        needed = {f"{trial.wave}.weights" for trial in trials}
        needed |= {f"{trial.wave}.state" for trial in trials if trial.finish is None}
        for path in self.path.glob("waves/*"):
            if path.name not in needed:
                path.unlink()


def sweeps_of(model: Model) -> Iterator[SweepFolder]:
    """The latest sweep, and then the earlier ones."""
    return map(SweepFolder, [model.sweep_path, *sorted(model.path.glob("sweeps/*"), reverse=True)])


def set_aside(model: Model) -> None:
    """Make room for another sweep. The trials of the last one stay within reach."""
    if results := SweepFolder(model.sweep_path).results():
        (model.path / "sweeps").mkdir(exist_ok=True)
        model.sweep_path.rename(model.path / "sweeps" / f"{results['trials'][0]['trial']:06}")


def next_trial(model: Model) -> int:
    results = next(filter(None, (folder.results() for folder in sweeps_of(model))), None)
    return results["trials"][-1]["trial"] + 1 if results else 0
