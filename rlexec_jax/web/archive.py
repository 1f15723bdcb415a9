"""The training runs and sweeps that models hold."""

import functools
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from rlexec_jax.store import presence
from rlexec_jax.store.curves import Curve, LoggedCurves, Series
from rlexec_jax.store.model import Model
from rlexec_jax.store.sweeps import SweepFolder, sweeps_of
from rlexec_jax.web.views import View, charts_of, figures_of, new_view, target_rows

_DRAWN_SETTINGS = 8
_MOST_ROWS = 200
_FOLLOWED_FILES = 32


class Archive:
    """It reads a file again only once that has changed. For one thread at a time."""

    def __init__(self) -> None:
        self._files: dict[Path, tuple[Any, Any]] = {}
        self._logged = functools.lru_cache(_FOLLOWED_FILES)(LoggedCurves)

    def runs(self, model: Model) -> list[View]:
        """Raises `BadInput` for a model that cannot be read."""
        views = [_training(model, entry) for entry in self._history(model)]
        for folder in reversed(list(sweeps_of(model))):
            if results := self._results(folder):
                views.append(_sweep(model, folder, results))
        if unfinished := [view for view in views if view["status"] is None]:
            live = set(map(presence.mode_of, presence.live_runs(model)))
            for view in reversed(unfinished):
                view["status"] = "running" if view["mode"] in live else "killed"
                live.discard(view["mode"])
        return views

    def with_charts(self, model: Model, view: View) -> View:
        if view["mode"] == "sweep":
            folder = SweepFolder(model.path / view["sweep"]["folder"])
            results, trials = self._results(folder), self._logged(folder.metrics_path, "trial")
            return view | {"charts": {"curves": _sweep_curves(results, trials.read())}}
        curve = self._curve(model, view["run"])
        charts = charts_of(curve.series(), curve.newest.get("step_quality_counts"))
        return view | {"charts": charts, "figures": figures_of(curve.newest) | view["figures"]}

    def _curve(self, model: Model, run: int) -> Curve:
        return self._logged(model.metrics_path, "run", run).read().get(run, Curve())

    def _results(self, folder: SweepFolder) -> dict[str, Any]:
        return self._cached(folder.results_path, folder.results) or {}

    def _history(self, model: Model) -> list[dict[str, Any]]:
        def read() -> list[dict[str, Any]]:
            model.require_readable()
            return model.history()

        return self._cached(model.path / "runs.json", read) or []

    def _cached(self, path: Path, read: Callable[[], Any]) -> Any:
        with suppress(FileNotFoundError):
            status = path.stat()
            version = status.st_ino, status.st_mtime_ns, status.st_size
            if self._files.get(path, (None,))[0] != version:
                self._files[path] = version, read()
            return self._files[path][1]
        return None


def _training(model: Model, entry: dict[str, Any]) -> View:
    settings = entry["config"]
    env = dict(settings["env"])
    problem = env.pop("problem", {})
    limit = {"limit": settings.get("executor", {}).get("maximum_training_steps")}
    return new_view(
        f"train/{entry['run']}/{model.name}",
        model.name,
        "train",
        datetime.fromisoformat(entry["started"]).timestamp(),
        run=entry["run"],
        status=entry["finish"],
        message=entry.get("message"),
        figures=figures_of(limit, entry),
        targets=target_rows(problem.get("targets", {})),
        settings=settings | {"env": env, "problem": problem},
    )


def _sweep(model: Model, folder: SweepFolder, results: dict[str, Any]) -> View:
    trials, settings = results["trials"], results["settings"]
    figures = {"steps": sum(trial["steps"] for trial in trials), "trials": len(trials)}
    return new_view(
        f"sweep/{results['id']}/{model.name}",
        model.name,
        "sweep",
        folder.results_path.stat().st_mtime,
        status=results["finish"],
        message=results["message"],
        figures=figures | figures_of({results["metric"]: (results["best"] or {}).get("score")}),
        settings=results["source"]["config"],
        sweep={
            "folder": folder.path.relative_to(model.path).as_posix(),
            "metric": results["metric"],
            "settings": settings[:_MOST_ROWS],
            "trials": trials[:_MOST_ROWS],
            "counts": {"settings": len(settings), "trials": len(trials)},
        },
    )


def _sweep_curves(sweep: dict[str, Any], curves: dict[int, Curve]) -> list[dict[str, Any]]:
    """For each of the leading settings, the mean over its seeds."""
    drawn = [row["overrides"] for row in sweep.get("settings", [])[:_DRAWN_SETTINGS]]

    def seeds(overrides: Any) -> list[Series]:
        numbers = [trial["trial"] for trial in sweep["trials"] if trial["overrides"] == overrides]
        return [curves[number].series() for number in numbers if number in curves]

    return [{"overrides": overrides, "series": _mean(seeds(overrides))} for overrides in drawn]


def _mean(seeds: list[Series]) -> Series:
    """Each seed counts over the steps that it has logged."""
    means: Series = {}
    for name in {name for series in seeds for name in series}:
        lines = [series[name] for series in seeds if name in series]
        x = max(lines, key=lambda line: line["x"][-1])["x"]
        rows = [np.interp(x, line["x"], line["y"], np.nan, np.nan) for line in lines]
        means[name] = {"x": x, "y": np.nanmean(rows, axis=0).tolist()}
    return means
