"""What is measured, and how samples are summarised."""

import statistics
from typing import Any, NamedTuple

from scipy import stats


class Measure(NamedTuple):
    title: str
    unit: str
    higher_is_better: bool


MEASURES = {
    "training_rate": Measure("training rate", "steps/s", True),
    "environment_rate": Measure("environment-only rate", "steps/s", True),
    "inference_rate": Measure("inference rate", "steps/s", True),
    "compile_cold": Measure("compile, cold", "s", False),
    "compile_cached": Measure("compile, rerun", "s", False),
    "time_to_score_cold": Measure("time to score, cold", "s", False),
    "time_to_score_cached": Measure("time to score, rerun", "s", False),
    "score": Measure("score", "mean return", True),
    "peak_memory": Measure("peak memory", "MiB", False),
    "peak_device_memory": Measure("peak device memory", "MiB", False),
    "phase_step": Measure("phase: step", "ns/step", False),
    "phase_act": Measure("phase: act", "ns/step", False),
    "phase_learn": Measure("phase: learn", "ns/step", False),
    "phase_host": Measure("phase: host", "ns/step", False),
}


def summarise(samples: list[float]) -> dict[str, Any]:
    """The median and the range; and the mean with half the width of its 95% interval."""
    several = len(samples) > 1
    return {
        "median": statistics.median(samples),
        "low": min(samples),
        "high": max(samples),
        "mean": statistics.fmean(samples),
        "interval": float(stats.sem(samples) * stats.t.ppf(0.975, len(samples) - 1))
        if several
        else None,
        "samples": samples,
    }
