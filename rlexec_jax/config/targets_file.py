"""From a file of targets, one set in each row, to arrays."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlexec_jax.core.errors import BadInput
from rlexec_jax.problems.targets import Targets, TargetSet
from rlexec_jax.store.spreadsheets import MOST_ROWS, Style, read_sheet

_MOST_NUMBERS = 50_000_000


class _Column(NamedTuple):
    key: str
    elements: tuple[int, ...]


def configured_targets(targets: Targets, rows: int = 1) -> TargetSet:
    return TargetSet(*(np.tile(side, (rows, 1)) for side in targets.configured))


def read_targets(path: Path, targets: Targets) -> tuple[TargetSet, Style]:
    """A missing column or an empty cell keeps the configured value."""
    columns = _columns(targets)
    folded = defaultdict(list)
    for name in columns:
        folded[_fold(name)].append(name)
    most_rows = min(MOST_ROWS, _MOST_NUMBERS // len(targets.configured.low))
    sheet = read_sheet(path, columns, _fold, most_rows)
    wanted = configured_targets(targets, len(sheet.numbers))
    set_by: dict[tuple[str, int], str] = {}
    for typed, numbers in zip(sheet.header, sheet.numbers.T, strict=True):
        names = [typed] if typed in columns else folded[_fold(typed)]
        if len(names) > 1:
            raise BadInput(f"{path}: column {typed!r} could be {' or '.join(map(repr, names))}")
        key, elements = columns[names[0]]
        for element in elements:
            if (key, element) in set_by:
                raise BadInput(
                    f"{path}: {set_by[key, element]!r} and {typed!r} set the same target"
                )
            set_by[key, element] = typed
        for side in {"min": [wanted.low], "max": [wanted.high], "equals": list(wanted)}[key]:
            side[np.ix_(~np.isnan(numbers), elements)] = numbers[~np.isnan(numbers), None]
    for row, element in np.argwhere(wanted.low > wanted.high).tolist():
        name = targets.element_names[element]
        raise BadInput(f"{path}: line {sheet.lines[row]}: the min of {name} is above its max")
    return wanted, sheet.style


def _columns(targets: Targets) -> dict[str, _Column]:
    """Every name that a column may have."""
    names, columns = targets.element_names, {}
    indices = targets.by_name(np.arange(len(names)))
    for target in targets.each:
        elements = tuple(indices[target.name].ravel().tolist())
        for name, chosen in [(target.name, elements), *((names[i], (i,)) for i in elements)]:
            for key in target.keys:
                columns[f"{name}.{key}"] = _Column(key, chosen)
            if target.kind != "range":
                columns[name] = _Column(target.kind, chosen)
    return columns


def _fold(name: str) -> str:
    """`Loop Gain.Min[0, 1]` means `loop_gain[0][1].min`."""
    name = re.sub(r"[\s_]", "", name.casefold()).replace(",", "][")
    return re.sub(r"(\.(?:min|max|equals))(\[.*\])$", r"\2\1", name)
