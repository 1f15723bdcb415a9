"""A folder of configurations, and what a request may change in one."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from rlexec_jax.config.loading import load_config, parse_overrides
from rlexec_jax.config.schema import Config
from rlexec_jax.core.errors import BadInput, suggestion
from rlexec_jax.store.files import read_text
from rlexec_jax.web.views import target_rows

DEPTH = 3
MOST_FOLDERS = 2000
Mode = Literal["train", "infer", "sweep"]
Typed = Annotated[str, Field(max_length=200_000)]


class StartRequest(BaseModel):
    """All that a request can say. None of it is taken as code or as a path."""

    model_config = ConfigDict(extra="forbid", strict=True)

    config: str
    """One of the names that the project lists."""
    mode: Mode
    model: str | None = None
    targets: dict[str, dict[Literal["min", "max", "equals", "tolerance"], Typed]] = {}
    steps: Typed | None = None
    fresh: bool = False


class Project:
    def __init__(self, folder: Path, models: Path) -> None:
        if not folder.is_dir():
            raise BadInput(f"{folder} is not a folder")
        self.folder = folder.resolve()
        self.models = models.resolve()

    def configurations(self) -> list[dict[str, Any]]:
        """Reading one runs none of its code."""
        described = []
        for name, path in self._files().items():
            try:
                described.append({"name": name} | _describe(load_config(path)))
            except BadInput as error:
                if _is_meant_for_us(path):
                    described.append({"name": name, "error": str(error)})
        return described

    def configure(self, request: StartRequest) -> Config:
        files = self._files()
        if request.config not in files:
            raise BadInput(
                f"{request.config!r} is not a configuration of this project. "
                f"{suggestion(request.config[:200], files)}"
            )
        config = load_config(files[request.config])
        overrides: dict[str, Any] = {} if request.model is None else {"model": request.model}
        if request.steps:
            overrides[".".join(_limit(config, request.mode))] = _as_typed(request.steps)
        if request.targets:
            # As one table, since a target's name may hold a dot.
            overrides["problem.targets"] = _edited_targets(config, request)
        return load_config(config, overrides)

    def _files(self) -> dict[str, Path]:
        return {
            path.relative_to(self.folder).as_posix(): path
            for path in self._walk()
            if path.is_file() and path.resolve().is_relative_to(self.folder)
        }

    def _walk(self) -> Iterator[Path]:
        for (place, folders, files), _ in zip(
            os.walk(self.folder), range(MOST_FOLDERS), strict=False
        ):
            here = Path(place)
            if here != self.folder and (here == self.models or "pyvenv.cfg" in files):
                folders.clear()
                continue
            deeper = len(here.relative_to(self.folder).parts) < DEPTH
            folders[:] = sorted(name for name in folders if deeper and not name.startswith("."))
            yield from (here / name for name in sorted(files) if name.lower().endswith(".toml"))


def task_name(env: dict[str, Any], problem: dict[str, Any] | None) -> str:
    """Without its folder, as a model stores it."""
    name = problem["world"] if problem else env.get("id") or env.get("gymnasium")
    return str(name).replace("\\", "/").rpartition("/")[2]


def _describe(config: Config) -> dict[str, Any]:
    tables = config.model_dump(mode="json", exclude_none=True)
    limits = {mode: _limit(config, mode) for mode in get_args(Mode)}
    return {
        "model": config.model,
        "task": task_name(tables["env"], tables.get("problem")),
        "targets": target_rows(tables.get("problem", {}).get("targets", {})),
        "executor": config.executor_kind,
        "sweeps": "sweep" in config.model_fields_set,
        "limits": {mode: tables[table].get(key) for mode, (table, key) in limits.items()},
    }


def _limit(config: Config, mode: str) -> tuple[str, str]:
    """The table and the key that limit a run's steps."""
    if mode == "infer":
        return "executor", "maximum_inference_steps"
    samples = mode == "train" and config.executor_kind == "surrogate"
    return ("surrogate", "samples") if samples else ("executor", "maximum_training_steps")


def _is_meant_for_us(path: Path) -> bool:
    """Not a file such as `pyproject.toml`. One that cannot be parsed is listed with its fault."""
    with suppress(BadInput, ValueError, RecursionError):
        keys = {key.lower() for key in tomllib.loads(read_text(path, 16))}
        return bool(keys & {"model", "problem", "agent", "executor"})
    return True


def _edited_targets(config: Config, request: StartRequest) -> dict[str, Any]:
    known = config.problem.targets if config.problem else {}
    targets = {name: target.model_dump(exclude_unset=True) for name, target in known.items()}
    for name, edits in request.targets.items():
        if name not in targets:
            raise BadInput(f"{name!r} is not a target. {suggestion(name[:200], targets)}")
        for key, text in edits.items():
            if key not in targets[name]:
                raise BadInput(f"the target {name!r} has no {key}")
            targets[name][key] = _as_typed(text, isinstance(targets[name][key], list))
    return targets


def _as_typed(text: str, is_list: bool = False) -> Any:
    """A number or a list. Anything else, such as "2%" or "10u", stays text for the schema."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    with suppress(ValueError):
        return float(text)
    if is_list and "," in text and text.count("[") <= 1:
        return [_as_typed(item) for item in text.strip("[]").split(",")]
    with suppress(RecursionError):
        return parse_overrides([f"value={text}"])["value"]
    return text
