"""A result as a picture: a panel for each measure, a bar for each case and contender."""

import math
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlexec_jax.bench.case import OURS, PEERS
from rlexec_jax.bench.measures import MEASURES

_COLOURS = {name: f"C{index}" for index, name in enumerate((OURS, *PEERS))}


@rc_context({"text.parse_math": False})
def plot(result: dict[str, Any], path: Path) -> None:
    panels = {
        measure: rows
        for measure in MEASURES
        if (
            rows := [
                (name, contender, summary)
                for name, case in result["cases"].items()
                for contender, summary in case["measures"].get(measure, {}).items()
            ]
        )
    }
    lines = max(1, math.ceil(len(panels) / 2))
    tallest = max(map(len, panels.values()), default=1)
    figure = Figure(figsize=(13, lines * (1.1 + 0.22 * tallest)), layout="constrained")
    for index, (measure, rows) in enumerate(panels.items(), 1):
        _panel(figure.add_subplot(lines, 2, index), measure, rows)
    machine = result["machine"]
    hardware = ", ".join(machine["accelerators"]) or f"{machine['cpu']}, {machine['cores']} cores"
    figure.suptitle(f"Medians and ranges on {hardware}")
    figure.savefig(path, dpi=100)


def _panel(axes: Axes, measure: str, rows: list[tuple[str, str, Any]]) -> None:
    for case, contender, summary in rows:
        median = summary["median"]
        spread = [[median - summary["low"]], [summary["high"] - median]]
        axes.barh(f"{case}: {contender}", median, xerr=spread, color=_COLOURS[contender])
    title, unit, higher_is_better = MEASURES[measure]
    axes.set_title(f"{title} ({unit}; {'more' if higher_is_better else 'less'} is better)")
    if unit == "steps/s":
        axes.xaxis.set_major_formatter(EngFormatter())
    axes.invert_yaxis()
