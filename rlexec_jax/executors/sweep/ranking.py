"""Settings, ranked by the interquartile mean of their seeds' scores."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlexec_jax.store.sweeps import Trial


class Standing(NamedTuple):
    setting: int
    rounds: int
    scores: list[float]
    """In the last of those rounds. A seed that diverged counts as the round's worst score."""

    @property
    def score(self) -> float | None:
        return interquartile_mean(self.scores) if self.scores else None


def interquartile_mean(scores: Sequence[float]) -> float:
    cut = len(scores) // 4
    middle = sorted(scores)[cut : len(scores) - cut]
    return math.fsum(middle) / len(middle)


def confidence_interval(scores: Sequence[float]) -> tuple[float, float] | tuple[None, None]:
    """Of that mean, at 95%, by Yuen's t interval. A bootstrap is too narrow for a few seeds."""
    from scipy.special import stdtrit

    count, cut = len(scores), len(scores) // 4
    kept = count - 2 * cut
    if kept < 2:
        return None, None
    ordered = np.sort(scores)
    winsorised = ordered.clip(ordered[cut], ordered[-cut - 1])
    error = math.sqrt(winsorised.var() * count / (kept * (kept - 1)))
    mean, half = interquartile_mean(scores), float(stdtrit(kept - 1, 0.975)) * error
    return mean - half, mean + half


def standings(settings: Sequence[list[Trial]], rounds: int) -> list[Standing]:
    """Best first, after at most `rounds` rounds. One that went on outranks one that was dropped."""
    everyone = [trial for trials in settings for trial in trials]
    worst = [
        min((trial.scores[index] for trial in everyone if len(trial.scores) > index), default=0.0)
        for index in range(rounds)
    ]
    ranked = []
    for index, trials in enumerate(settings):
        done = min(rounds, max(len(trial.scores) for trial in trials))
        scores = [
            trial.scores[done - 1] if len(trial.scores) >= done else worst[done - 1]
            for trial in trials
            if done and (len(trial.scores) >= done or trial.finish == "error")
        ]
        ranked.append(Standing(index, done, scores))
    return sorted(ranked, key=lambda standing: (-standing.rounds, -(standing.score or 0)))


def describe_standing(standing: Standing, trials: list[Trial]) -> dict[str, Any]:
    """`trial` is the seed with the highest score."""
    best = max(
        trials, key=lambda trial: (trial.finish != "error", len(trial.scores), trial.scores[-1:])
    )
    return {
        "overrides": best.overrides,
        "score": standing.score,
        "mean_return": best.mean_return,
        "seeds": len(standing.scores),
        "steps": max(trial.steps for trial in trials),
        "trial": best.trial,
    }
