"""Where a run stands."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Progress:
    """The figures that a display shows and a result reports. None is "not known yet"."""

    phase: str = "starting"
    steps: int = 0
    limit: int | None = None
    episodes: int = 0
    satisfaction_quality: float | None = None
    step_quality: float | None = None
    mean_return: float | None = None
    failed_evaluations: int = 0
    steps_per_second: float = 0.0
    compile_seconds: float = 0.0
    sets: int = 1
    """Of targets."""
    solved: int = 0
    metrics: dict[str, float] = field(default_factory=dict)

    @property
    def seconds_left(self) -> float | None:
        if self.limit is None or not self.steps_per_second:
            return None
        return max(self.limit - self.steps, 0) / self.steps_per_second
