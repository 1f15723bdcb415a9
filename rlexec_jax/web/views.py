"""A run as the page and the report are given it, wherever it came from."""

import bisect
import itertools
from collections.abc import Mapping
from typing import Any

from rlexec_jax.core.progress import STEP_QUALITY_EDGES, Progress
from rlexec_jax.store.curves import Series

View = dict[str, Any]

_FIGURES = (
    *("steps", "limit", "episodes", "satisfaction_quality", "step_quality", "mean_return"),
    *("steps_per_second", "evaluations", "failed_evaluations", "success_rate", "share_holding"),
)
_BOUNDS = ("min", "max", "equals", "tolerance")
_FROM_THE_RESULT = ("message", "exit_status", "design", "measurements", "netlist")
_LISTED = ("key", "model", "mode", "run", "origin", "started", "active", "status", "exit_status")


def new_view(key: str, model: str, mode: str, started: float, **more: Any) -> View:
    """`status` is a phase while the run is `active`; then a finish, or "killed"."""
    empty: View = {"run": None, "origin": None, "active": False, "message": None, "notices": []}
    tables: View = {"figures": {}, "targets": [], "settings": {}}
    return {"key": key, "model": model, "mode": mode, "started": started} | empty | tables | more


def listing(view: View) -> View:
    """What the list of runs shows."""
    return {name: view.get(name) for name in _LISTED}


def figures_of(*sources: Mapping[str, Any]) -> dict[str, Any]:
    """Of each figure, the last value that is known."""
    return {n: s[n] for s in sources for n in _FIGURES if s.get(n) is not None}


def with_progress(view: View, progress: Progress, result: Mapping[str, Any] | None) -> View:
    """`result` is a `Result` as a dict."""
    ending = result or {}
    figures = figures_of(view["figures"], vars(progress), ending)
    if not result and progress.steps:
        figures["seconds_left"] = progress.seconds_left
    found = {name: ending.get(name) for name in _FROM_THE_RESULT}
    configured = {row["name"]: row["wanted"] | {"vary": row["vary"]} for row in view["targets"]}
    changes = {
        "active": not result,
        "status": ending.get("finish", progress.phase),
        "figures": figures,
        "targets": target_rows(configured, progress.targets, ending.get("targets") or {}),
        "metrics": progress.metrics,
    }
    if progress.sets > 1:
        figures["trials" if view["mode"] == "sweep" else "sets"] = progress.sets
        figures["solved"] = progress.solved
    if progress.leaders and "sweep" in view:
        changes["sweep"] = view["sweep"] | {"settings": progress.leaders}
    return view | found | changes


def target_rows(*tables: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """From tables by name: a configuration's, a search's, a result's. Later ones know better."""
    merged: dict[str, dict[str, Any]] = {}
    for table in tables:
        for name, target in table.items():
            merged.setdefault(name, {}).update(target)
    return [
        {
            "name": name,
            "wanted": {key: target[key] for key in _BOUNDS if target.get(key) is not None},
            "vary": target.get("vary"),
            "current": target.get("current"),
            "best": target.get("measured", target.get("best")),
            "holds": target.get("holds"),
        }
        for name, target in merged.items()
    ]


def gains(series: Series) -> Series:
    """Step quality for a search, whose own figure stands still between two best designs."""
    best = series.get("satisfaction_quality", {"x": [], "y": []})
    pairs = list(itertools.pairwise(zip(best["x"], best["y"], strict=True)))
    slopes = [(y - y_before) / max(x - x_before, 1) for (x_before, y_before), (x, y) in pairs]
    return {"step_quality": {"x": best["x"][1:], "y": slopes}} if slopes else {}


def charts_of(series: Series, counts: list[int] | None, over_steps: bool = False) -> View:
    """The histogram is of the batch's last step; or of all steps, where the batch is one design."""
    if over_steps and "step_quality" in series:
        counts = [0] * (len(STEP_QUALITY_EDGES) + 1)
        for value in series["step_quality"]["y"]:
            counts[bisect.bisect(STEP_QUALITY_EDGES, value)] += 1
    histogram = counts and {"edges": STEP_QUALITY_EDGES, "counts": counts}
    return {"curves": [{"series": series}], "histogram": histogram}
