"""The settings that a sweep tries, each a dict of overrides."""

import itertools
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from rlexec_jax.config.sweep_schema import MOST_TRIALS, Draw, SweepConfig
from rlexec_jax.core.errors import BadInput

Overrides = dict[str, Any]
_SWEPT_TABLES = ("agent", "env", "problem")
_SWEPT_KEYS = ("seed", "executor.maximum_training_steps")


def settings_of(
    table: SweepConfig, seed: int, given: Sequence[Mapping[str, Any]] | None
) -> list[Overrides]:
    """`given` takes the place of the table's grid and draws."""
    if given is None:
        draws = table.samples if table.random else 1
        _require_room(math.prod(map(len, table.grid.values())) * draws, table.seeds)
        points = itertools.product(*table.grid.values())
        grid = [dict(zip(table.grid, point, strict=True)) for point in points]
        drawn = {key: _draw(how, draws, seed, key) for key, how in table.random.items()}
        given = [
            point | {key: values[index] for key, values in drawn.items()}
            for point in grid
            for index in range(draws)
        ]
    if not len(given) or not all(isinstance(setting, Mapping) for setting in given):
        raise BadInput("settings should be a list of one or more dicts, each keyed by dotted name")
    _require_room(len(given), table.seeds)
    for key in {key for setting in given for key in setting}:
        if key.lower() not in _SWEPT_KEYS and key.lower().split(".")[0] not in _SWEPT_TABLES:
            raise BadInput(
                f"sweep: {key!r} cannot be swept. A sweep varies the keys of "
                f"{', '.join(_SWEPT_TABLES)}, and {' and '.join(_SWEPT_KEYS)}."
            )
    return [{key: _plain(value) for key, value in setting.items()} for setting in given]


def _require_room(settings: int, seeds: int) -> None:
    if settings * seeds > MOST_TRIALS:
        raise BadInput(
            f"sweep: {settings:,} settings x {seeds:,} seeds are more than the limit of "
            f"{MOST_TRIALS:,} trials. Use a coarser grid, or [sweep.random]."
        )


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _draw(how: Draw, count: int, seed: int, key: str) -> list[Any]:
    """Each key has its own stream, so another key or more samples change none of its values."""
    shares = np.random.default_rng([seed, *key.encode()]).random(count)
    if how.choices is not None:
        return [how.choices[int(share * len(how.choices))] for share in shares]
    assert how.min is not None and how.max is not None
    # Each point of a grid gets the stretch up to the next, so that the last is as likely as any.
    points = math.floor((how.max - how.min) / how.step + 1e-9) + 1 if how.step else 0
    low, high = how.min, how.min + points * how.step if how.step else how.max
    values = low * (high / low) ** shares if how.scale == "log" else low + shares * (high - low)
    if not how.step:
        return values.tolist()
    start, step = Decimal(repr(low)), Decimal(repr(how.step))
    kind = int if start % 1 == step % 1 == 0 else float
    return [kind(start + step * int((value - low) / how.step)) for value in values]
