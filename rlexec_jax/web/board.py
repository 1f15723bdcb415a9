"""All the runs that the page shows: the connector's, those of other processes, and stored ones."""

import json
import tempfile
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlexec_jax.config.schema import Config
from rlexec_jax.core.errors import BadInput
from rlexec_jax.core.progress import Progress
from rlexec_jax.executors.connector import KEPT_RUNS, Connector, Run
from rlexec_jax.store import presence
from rlexec_jax.store.curves import Curve, Series
from rlexec_jax.store.model import Model, all_models, name_problem
from rlexec_jax.web.archive import Archive
from rlexec_jax.web.project import Project, StartRequest, task_name
from rlexec_jax.web.views import (
    View,
    charts_of,
    figures_of,
    gains,
    listing,
    new_view,
    target_rows,
    with_progress,
)

_MOST_TRACED_STEPS = 10_000
_MOST_LISTED = 300
_BEFORE_STORING = ("queued", "starting", "compiling")
_DAMAGE = (BadInput, OSError, KeyError, TypeError, ValueError)


@dataclass
class _Followed:
    """A run that was seen while it was live."""

    source: Run | presence.Watch
    view: View
    curve: Curve
    trace: Path | None = None
    traced: Curve = field(default_factory=Curve)
    stored_as: str | None = None
    stopping: bool = False

    @property
    def notices(self) -> list[str]:
        return list(self.source.notices) if isinstance(self.source, Run) else []

    def state(self) -> tuple[Progress, dict[str, Any] | None]:
        source = self.source
        if isinstance(source, Run):
            result = source.result
            return source.progress, result.as_dict() if result else None
        source.refresh()
        if source.progress.steps:
            self.curve.add(vars(source.progress))
        killed = {"finish": "killed", "message": "its process ended without a result"}
        return source.progress, source.result or (None if source.live else killed)

    def series(self, active: bool) -> Series:
        if self.trace and not active:
            self.traced, self.trace = _read_trace(self.trace), None
        series = self.curve.series()
        if self.view["mode"] == "infer" and self.source.progress.targets:
            series |= gains(series)
        return series | self.traced.series()


class Board:
    """Any thread may call its methods. They only read what a run has left for them."""

    def __init__(self, project: Project, connector: Connector) -> None:
        self._project = project
        self._connector = connector
        self._archive = Archive()
        self._followed: dict[str, _Followed] = {}
        self._scratch = tempfile.TemporaryDirectory(prefix="rlexec-page-")
        self._lock = threading.RLock()

    def close(self) -> None:
        self._connector.close()
        for followed in self._followed.values():
            if isinstance(followed.source, presence.Watch):
                followed.source.close()
        self._scratch.cleanup()

    def choices(self) -> dict[str, Any]:
        """What the form offers."""
        with self._lock:
            stored = self._stored().values()
        newest = {view["model"]: view["settings"] for view in stored if view["mode"] == "train"}
        return {
            "folder": self._project.folder.name,
            "configurations": self._project.configurations(),
            "models": [
                {"name": name, "task": task_name(settings["env"], settings["problem"])}
                for name, settings in newest.items()
            ],
        }

    def start(self, request: StartRequest) -> str:
        """The new run's key."""
        config = self._project.configure(request)
        options: dict[str, Any] = {"fresh": True} if request.fresh else {}
        if request.mode == "infer" and _is_worth_tracing(config):
            options["trace"] = Path(tempfile.mkdtemp(dir=self._scratch.name), "trace.jsonl")
        settings = config.model_dump(mode="json", exclude_none=True)
        targets = target_rows(settings.get("problem", {}).get("targets", {}))
        with self._lock:
            run = self._connector.start(
                config, mode=request.mode, models=self._project.models, **options
            )
            key = f"page/{run.requested:.0f}/{run.number}"
            view = new_view(key, config.model, run.mode, run.requested, origin="page", active=True)
            view |= {"settings": settings, "targets": targets}
            self._followed[key] = _Followed(run, view, run.curve, options.get("trace"))
        return key

    def stop(self, key: str) -> None:
        with self._lock:
            if key not in self._followed:
                raise BadInput("there is no such live run")
            followed = self._followed[key]
            followed.stopping, source = True, followed.source
            try:
                source.stop() if isinstance(source, Run) else source.request_stop()
            except OSError as error:
                raise BadInput(f"the run cannot be asked to stop: {error}") from error

    def snapshot(self, keys: list[str], charts: bool = True) -> dict[str, Any]:
        """The list of runs, newest first, and in full those of `keys` that exist."""
        with self._lock:
            views = self._views()
            chosen = [views[key] for key in map(self._current_key, keys) if key in views]
            listed = sorted(views.values(), key=lambda view: (-view["active"], -view["started"]))
            return {
                "runs": [listing(view) for view in listed[:_MOST_LISTED]],
                "shown": [self._with_charts(view) if charts else view for view in chosen],
            }

    def _views(self) -> dict[str, View]:
        self._discover()
        # Read before the stored runs, so that one that has ended is already among those.
        states = {key: followed.state() for key, followed in self._followed.items()}
        stored, live = self._stored(), {}
        for key, (progress, result) in states.items():
            followed = self._followed[key]
            if not (followed.view["active"] or followed.stored_as):
                live[key] = followed.view
                continue
            if not followed.stored_as:
                followed.stored_as = _stored_as(followed.view, progress, result, stored)
            followed.view["active"] = not result
            if followed.stored_as and result:
                _add_what_is_not_stored(stored.get(followed.stored_as), followed, result)
                continue
            twin = stored.pop(followed.stored_as or "", {})
            known = {name: twin[name] for name in ("run", "settings", "sweep") if name in twin}
            live[key] = with_progress(followed.view | known, progress, result) | {
                "stopping": followed.stopping and not result,
                "notices": followed.notices,
            }
            if result:
                followed.view = live[key]
        return stored | live

    def _current_key(self, key: str) -> str:
        """Once it has ended, a run that its model holds goes by the model's key for it."""
        followed = self._followed.get(key)
        return (followed and not followed.view["active"] and followed.stored_as) or key

    def _with_charts(self, view: View) -> View:
        followed = self._followed.get(view.get("followed_as") or view["key"])
        if followed is None or followed.stored_as:
            view = self._archive.with_charts(Model(self._project.models, view["model"]), view)
            # An executor may keep no metrics.
            if followed is None or any(curve["series"] for curve in view["charts"]["curves"]):
                return view
        counts = followed.curve.newest.get("step_quality_counts")
        charts = charts_of(followed.series(view["active"]), counts, view["mode"] == "infer")
        return view | {"charts": charts}

    def _stored(self) -> dict[str, View]:
        views: dict[str, View] = {}
        for model in all_models(self._project.models):
            # One damaged model must not hide the others.
            with suppress(*_DAMAGE):
                views |= {view["key"]: view for view in self._archive.runs(model)}
        return views

    def _discover(self) -> None:
        """Follow the runs that other processes have begun, and forget the oldest that ended."""
        for mark in self._project.models.glob("*/.*.run"):
            key, name = f"outside/{mark.name}", mark.parent.name
            if key in self._followed or presence.is_ours(mark) or name_problem(name):
                continue
            with suppress(OSError):
                watch = presence.Watch(mark)
                watch.refresh()
                if watch.live:
                    view = new_view(key, name, watch.mode, watch.started, origin="command line")
                    self._followed[key] = _Followed(watch, view | {"active": True}, Curve())
        ended = [key for key, followed in self._followed.items() if not followed.view["active"]]
        for key in ended[:-KEPT_RUNS]:
            del self._followed[key]


def _stored_as(
    view: View, progress: Progress, result: dict[str, Any] | None, stored: dict[str, View]
) -> str | None:
    """The key under which the model holds this run, once it does."""
    own = [v for v in stored.values() if (v["model"], v["mode"]) == (view["model"], view["mode"])]
    if result:
        own = [v for v in own if v["run"] == result.get("run") and result.get("steps")]
    else:
        own = [v for v in own if v["status"] == "running" and progress.phase not in _BEFORE_STORING]
    return own[-1]["key"] if own else None


def _add_what_is_not_stored(stored: View | None, followed: _Followed, ending: View) -> None:
    """Unless the run has been continued or replaced since."""
    if stored and stored["figures"].get("steps") == ending.get("steps"):
        stored["figures"] = figures_of(ending) | stored["figures"]
        stored |= {"followed_as": followed.view["key"], "notices": followed.notices}
        stored["metrics"] = followed.source.progress.metrics


def _is_worth_tracing(config: Config) -> bool:
    """A policy's search is over between two visits of the host: only its trace has the steps."""
    limits = config.executor
    short = limits.maximum_inference_steps <= _MOST_TRACED_STEPS
    return config.executor_kind == "rl" and not config.on_host and limits.attempts == 1 and short


def _read_trace(path: Path) -> Curve:
    """Its return is that of the episode so far."""
    curve, returns = Curve(), defaultdict[int, float](float)
    with suppress(OSError, TypeError):
        for line in map(json.loads, path.read_text().splitlines()):
            if not curve.newest:
                start = line["satisfaction_quality"] - line["step_quality"]
                curve.add({"steps": 0, "satisfaction_quality": start, "mean_return": 0.0})
            returns[line["episode"]] += line["reward"] or 0.0
            curve.add(line | {"steps": line["step"], "mean_return": returns[line["episode"]]})
        path.unlink()
    return curve
