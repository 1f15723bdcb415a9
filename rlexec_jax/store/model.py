"""A model's folder: its format version, configuration and history of runs."""

from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rlexec_jax.core.errors import BadInput
from rlexec_jax.store.files import read_json, write_json

FORMAT_VERSION = 1


def require_known_format(
    record: dict[str, Any], source: Path, newest: int = FORMAT_VERSION
) -> None:
    if record.get("format_version") not in range(1, newest + 1):
        raise BadInput(
            f"{source} has format version {record.get('format_version')}, and this rlexec-jax "
            f"reads up to version {newest}. Upgrade rlexec-jax to open it."
        )


def name_problem(name: str) -> str | None:
    """Why this cannot name a model, if so."""
    if not 0 < len(name.encode()) <= 200 or name != name.strip() or not name.isprintable():
        return "must be 1 to 200 bytes of printable text, with no space at either end"
    if name.startswith(".") or set(name) & set("/\\:"):
        return "must name a folder inside the models folder: no '/', '\\' or ':', no leading '.'"
    return None


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Model:
    root: Path
    name: str

    def __post_init__(self) -> None:
        if problem := name_problem(self.name):
            raise BadInput(f"model = {self.name!r}: {problem}")

    @property
    def path(self) -> Path:
        return self.root / self.name

    @property
    def checkpoints_path(self) -> Path:
        return self.path / "models"

    @property
    def metrics_path(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def evaluations_path(self) -> Path:
        return self.path / "evaluations.sqlite"

    @property
    def sweep_path(self) -> Path:
        return self.path / "sweep"

    @property
    def config_path(self) -> Path:
        return self.path / "config.json"

    @property
    def _metadata_path(self) -> Path:
        return self.path / "metadata.json"

    @property
    def _history_path(self) -> Path:
        return self.path / "runs.json"

    def exists(self) -> bool:
        return self._metadata_path.is_file()

    def require_readable(self) -> None:
        if self.exists():
            require_known_format(read_json(self._metadata_path), self.path)

    def require_unclaimed(self) -> None:
        """Refuse a folder in which a new model would overwrite someone else's files."""
        # A surrogate is fitted before the first run begins.
        taken = [p.name for p in self._contents() if p.exists() and p.name != "surrogate"]
        if taken and not self.exists():
            raise BadInput(
                f"model = {self.name!r}: {self.path} is not a model, yet holds {taken[0]}. "
                "Choose another name, or pass --fresh to move it aside."
            )

    def history(self) -> list[dict[str, Any]]:
        """The training runs, oldest first. One with no `finish` is running, or was killed."""
        return read_json(self._history_path) if self._history_path.exists() else []

    def create(self) -> None:
        if not self.exists():
            write_json(self._metadata_path, {"format_version": FORMAT_VERSION, "created": _now()})

    def begin_run(self, run: int, config: dict[str, Any], source: Any = None) -> None:
        """Record that a run starts, or goes on. `source` is its configuration as it was given."""
        self.create()
        write_json(self.config_path, config)
        history = {entry["run"]: entry for entry in self.history()}
        history[run] = {
            "run": run,
            "started": history.get(run, {}).get("started", _now()),
            "finish": None,
            "version": version("rlexec-jax"),
            "config": config,
            "source": source,
        }
        write_json(self._history_path, list(history.values()))

    def end_run(self, run: int, result: dict[str, Any]) -> None:
        ending = result | {"ended": _now()}
        history = [entry | ending if entry["run"] == run else entry for entry in self.history()]
        write_json(self._history_path, history)

    def move_aside(self) -> Path | None:
        """Move the state to a folder under `previous/`, which can be opened as a model."""
        contents = [path for path in self._contents() if path.exists()]
        if not contents:
            return None
        aside = self.path / "previous" / datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
        aside.mkdir(parents=True)
        for path in contents:
            path.rename(aside / path.name)
        return aside

    def _contents(self) -> list[Path]:
        # Checkpoints first: if a move is cut short, what stays is a model without weights.
        return [
            self.checkpoints_path,
            self.path / "surrogate",
            self.path / "tensorboard",
            self.metrics_path,
            self._history_path,
            self.config_path,
            self._metadata_path,
        ]


def all_models(root: Path) -> list[Model]:
    names = sorted(path.name for path in root.glob("*") if not name_problem(path.name))
    return [model for name in names if (model := Model(root, name)).exists()]
