"""What is known of a sweep's trials: in memory, on the display, and in the sweep's folder."""

import hashlib
import json
import time
import uuid
from contextlib import ExitStack
from typing import Any

from rlexec_jax.config.loading import as_given
from rlexec_jax.executors import hosts
from rlexec_jax.executors.context import OptimizationContext
from rlexec_jax.executors.loggers import open_loggers
from rlexec_jax.executors.settings import as_stored
from rlexec_jax.executors.sweep import ranking
from rlexec_jax.executors.sweep.groups import Setting
from rlexec_jax.store import sweeps
from rlexec_jax.store.lines import JsonLines, Line
from rlexec_jax.store.sweeps import SweepFolder, Trial

_LEADERS = 5
# Ranking and rewriting the results take at most this share of the time.
_SHARE_OF_SWEEP = 0.02
_SECONDS_BETWEEN_RANKINGS = 0.5


class Book:
    """Every process keeps it alike, and the first one writes. Building it writes nothing."""

    def __init__(
        self,
        context: OptimizationContext,
        settings: list[Setting],
        shares: list[float],
        fresh: bool,
    ) -> None:
        """`shares` are those of the limit at which the rounds end."""
        config, model = context.config, context.model
        assert config.sweep is not None
        self.settings = settings
        self.shares = shares
        self.folder = SweepFolder(model.sweep_path)
        self.metric = "success_rate" if config.problem else "mean_return"
        self._context = context
        self._writes = hosts.is_first()
        self._next_ranking = 0.0

        work = [(setting.run_settings, setting.group.limit) for setting in settings]
        plan = json.dumps([work, config.sweep.seeds, shares, dict(config.eval)], sort_keys=True)
        self._plan = hashlib.sha256(plan.encode()).hexdigest()
        last = self.folder.results() or {}
        self.resumes = not fresh and last.get("plan") == self._plan and last["finish"] != "limit"
        self._id = last["id"] if self.resumes else uuid.uuid4().hex
        number = last["trials"][0]["trial"] if self.resumes else sweeps.next_trial(model)
        recorded = self.folder.recorded() if self.resumes else {}
        for setting in settings:
            for seed in range(setting.config.seed, setting.config.seed + config.sweep.seeds):
                new = Trial(number, as_stored(setting.overrides), seed)
                setting.trials.append(recorded.get(number, new))
                number += 1
        self.trials = [trial for setting in settings for trial in setting.trials]
        hosts.require_agreement([self._plan, [trial.steps for trial in self.trials], number])

    def open(self, stack: ExitStack) -> None:
        if not self._writes:
            return
        loggers, model = open_loggers(self._context, stack), self._context.model
        model.create()
        if not self.resumes:
            sweeps.set_aside(model)
        self.publish()
        self.folder.open()
        stack.callback(self.folder.close)
        # Later lines are from work that a kill lost.
        saved = {trial.trial: trial.steps for trial in self.trials}
        self._metrics = JsonLines(
            self.folder.metrics_path, lambda line: line["steps"] <= saved[line["trial"]]
        )
        self._metrics.copy_to = loggers.log
        stack.callback(self._metrics.close)

    def log(self, lines: list[Line]) -> None:
        if self._writes:
            self._metrics.write(lines)

    def save(self, trials: list[Trial], parts: dict[str, Any] | None = None) -> None:
        """`parts` has the trials' arrays, in their order."""
        if self._writes:
            if parts:
                name = self.folder.write_wave(parts)
                for row, trial in enumerate(trials):
                    trial.wave, trial.row = name, row
            self._metrics.wait()
            self.folder.record(trials)
            self.folder.prune(self.trials)
        hosts.least(0)  # The others read the wave's place from the journal, once it is there.
        if not self._writes:
            recorded = self.folder.recorded()
            for trial in trials:
                trial.wave, trial.row = recorded[trial.trial].wave, recorded[trial.trial].row

    def standings(self, rounds: int) -> list[ranking.Standing]:
        return ranking.standings([setting.trials for setting in self.settings], rounds)

    def show(self) -> None:
        start = time.monotonic()
        if start >= self._next_ranking:
            self.publish()
            rest = max(_SECONDS_BETWEEN_RANKINGS, (time.monotonic() - start) / _SHARE_OF_SWEEP)
            self._next_ranking = start + rest

    def publish(self, finish: str | None = None, message: str | None = None) -> dict[str, Any]:
        """The results as they stand. Only those with a finish have confidence intervals."""
        ranked: list[dict[str, Any]] = []
        for standing in self.standings(len(self.shares)):
            low, high = ranking.confidence_interval(standing.scores) if finish else (None, None)
            if low is not None and high is not None and self.metric == "success_rate":
                low, high = max(low, 0.0), min(high, 1.0)
            setting = self.settings[standing.setting]
            described = ranking.describe_standing(standing, setting.trials)
            network = setting.group.pairing.agent.network_path
            ranked.append(described | {"low": low, "high": high, "network": network})
        scored = [setting for setting in ranked if setting["score"] is not None]
        running = [s for s in ranked if s["score"] is None and s["mean_return"] is not None]
        leaders = scored + sorted(running, key=lambda setting: -setting["mean_return"])
        self._context.update_display(
            leaders=leaders[:_LEADERS],
            sets=len(self.trials),
            solved=sum(trial.finish is not None for trial in self.trials),
        )
        results = {
            "metric": self.metric,
            "trials": [_row(trial, finish) for trial in self.trials],
            "settings": ranked,
            "best": scored[0] if scored else None,
        }
        if self._writes:
            about = {"id": self._id, "plan": self._plan, "finish": finish, "message": message}
            source = as_stored(as_given(self._context.config))
            self.folder.write_results(about | results | {"source": source})
        return results


def _row(trial: Trial, sweep_finish: str | None) -> dict[str, Any]:
    failed = trial.finish == "error"
    shown = ("trial", "overrides", "seed", "message", "steps", "episodes", "mean_return", "dropped")
    return {key: getattr(trial, key) for key in shown} | {
        "finish": trial.finish or (sweep_finish and "stopped"),
        "score": trial.scores[-1] if trial.scores and not failed else None,
    }
