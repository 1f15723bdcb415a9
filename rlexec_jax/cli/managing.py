"""The verbs that look after models."""

from pathlib import Path
from typing import Any

from rlexec_jax.cli.output import print_table, refusals
from rlexec_jax.core.errors import BadInput, suggestion
from rlexec_jax.display.terminal import number
from rlexec_jax.store import presence
from rlexec_jax.store.files import strict_json
from rlexec_jax.store.metrics import last_metrics
from rlexec_jax.store.model import Model, all_models


def existing_model(root: Path, name: str) -> Model:
    model = Model(root, name)
    if not model.exists():
        known = [model.name for model in all_models(root)]
        raise BadInput(f"model = {name!r}: not found in {root}. {suggestion(name, known)}")
    return model


def stop_runs(root: Path, name: str, as_json: bool) -> None:
    with refusals(as_json):
        model = Model(root, name)
        try:
            runs = presence.request_stop(model)
        except OSError as error:
            raise BadInput(f"model = {name!r}: cannot ask it to stop: {error}") from error
        if not runs:
            existing_model(root, name)
    words = f"Asked {name} to stop." if runs else f"{name} is not running."
    print(strict_json({"model": name, "runs_asked": runs}) if as_json else words)


def show_models(root: Path, as_json: bool) -> None:
    rows = [_describe(model) for model in all_models(root)]
    if as_json:
        print(strict_json({"models": rows}))
    elif not rows:
        print(f"No models in {root}.")
    else:
        print_table(["model", "task", "runs", "last run", "steps", "return"], map(_cells, rows))


def _cells(row: dict[str, Any]) -> list[Any]:
    figures = number(row.get("steps"), ","), number(row.get("mean_return"), ".5g")
    return [row["model"], row.get("task", "-"), row.get("runs", "-"), row["status"], *figures]


def _without_training(model: Model) -> dict[str, Any]:
    if "sweep" in map(presence.mode_of, presence.live_runs(model)):
        return {"status": "sweeping"}
    return {"status": "swept" if model.sweep_path.is_dir() else "empty"}


def _describe(model: Model) -> dict[str, Any]:
    try:
        model.require_readable()
        history = model.history()
    except BadInput as error:
        return {"model": model.name, "status": "unreadable", "message": str(error)}
    if not history:
        return {"model": model.name} | _without_training(model)
    last = history[-1]
    env = last["config"]["env"]
    figures = last if last["finish"] else last_metrics(model.metrics_path, last["run"])
    return {
        "model": model.name,
        "task": env["problem"]["world"] if "problem" in env else env.get("id") or env["gymnasium"],
        "runs": len(history),
        "status": last["finish"] or ("running" if presence.is_training(model) else "killed"),
        "started": last["started"],
    } | {name: figures.get(name) for name in ("steps", "episodes", "mean_return")}
