"""What to measure."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

Part = Literal["compile", "training", "score", "phases", "inference", "time_to_score"]
PARTS: tuple[Part, ...] = get_args(Part)
PEERS = {"rejax": "rejax", "sb3": "stable_baselines3"}
"""Each peer's name here, and the package that it needs."""
OURS = "rlexec"
LIMIT = "executor.maximum_training_steps"


@dataclass(frozen=True)
class Case:
    name: str
    config: Path
    overrides: Mapping[str, Any] = field(default_factory=dict)
    parts: tuple[Part, ...] = ("compile", "training", "phases", "inference")
    peers: tuple[str, ...] = ()
    repeats: int = 3
    """Each has its own seed."""
    steps: int | None = None
    """Of each training run; by default, what `rlexec` does in `seconds`."""
    seconds: float = 5.0
    score: float | None = None
    """The mean return that `time_to_score` waits for."""
    peer_overrides: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For `time_to_score`, each peer's own tuned settings, under this product's keys."""


def set_flags(overrides: Mapping[str, Any]) -> list[str]:
    return [word for key, value in overrides.items() for word in ("--set", f"{key}={_toml(value)}")]


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)
