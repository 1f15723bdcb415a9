"""What changed between two result files."""

from pathlib import Path
from typing import Any

from rlexec_jax.bench.case import OURS
from rlexec_jax.bench.harness import FORMAT_VERSION
from rlexec_jax.bench.measures import MEASURES
from rlexec_jax.core.errors import BadInput
from rlexec_jax.store.files import read_json

TOLERANCE = 0.05


def compare(old_path: Path, new_path: Path) -> dict[str, Any]:
    """A regression is a median worse by over 5%, with no overlap between the two ranges."""
    (old_machine, old), (new_machine, new) = _read(old_path), _read(new_path)
    changes = [_change(*key, old[key], new[key]) for key in new if key in old]
    if not changes:
        raise BadInput(f"{old_path} and {new_path} have no case with the same work and measures")
    return {
        "same_hardware": old_machine == new_machine,
        "changes": changes,
        "regressions": sum(change["regression"] for change in changes),
    }


def _change(case: str, work: str, measure: str, old: Any, new: Any) -> dict[str, Any]:
    sign = 1 if MEASURES[measure].higher_is_better else -1
    gain = sign * (new["median"] - old["median"]) / (abs(old["median"]) or 1)
    apart = new["high"] < old["low"] if sign > 0 else new["low"] > old["high"]
    # A phase is the difference of two timings, and so too noisy to be judged.
    judged = not measure.startswith("phase_")
    return {
        "case": case,
        "measure": measure,
        "old": old["median"],
        "new": new["median"],
        "gain": gain,
        "regression": judged and apart and gain < -TOLERANCE,
    }


def _read(path: Path) -> tuple[Any, dict[tuple[str, str, str], Any]]:
    result = read_json(path)
    if (
        not isinstance(result, dict)
        or result.get("format_version") != FORMAT_VERSION
        or "cases" not in result
    ):
        raise BadInput(f"{path} is not a result of `rlexec bench` in format {FORMAT_VERSION}")
    hardware = [result["machine"][key] for key in ("cpu", "cores", "accelerators")]
    return hardware, {
        (name, repr(case["work"]["env"]), measure): contenders[OURS]
        for name, case in result["cases"].items()
        for measure, contenders in case["measures"].items()
        if OURS in contenders
    }
