"""What a search reports: for each set of targets, the design and how each target stands."""

from typing import Any

import numpy as np

from rlexec_jax.executors.compiling import seed_words
from rlexec_jax.executors.findings import Findings
from rlexec_jax.executors.result import SATISFIED_MESSAGE, Finish
from rlexec_jax.problems.exact import share_holding
from rlexec_jax.problems.targets import satisfaction_quality


class DesignReport:
    def __init__(self, findings: Findings, seed: int) -> None:
        self._findings = findings
        problem = self._problem = findings.problem
        self._designs, self._measured, self._verdict = findings.evaluate(..., findings.best.design)
        self.satisfied = np.asarray(self._verdict.satisfied)

        at_corners = problem.targeted(self._measured, np)
        low, high = (side[:, None] for side in problem.targets.bounds(findings.wanted, np))
        with np.errstate(invalid="ignore"):
            margins = np.minimum(at_corners - low, high - at_corners)
        margins[~np.isfinite(at_corners)] = np.nan
        # NaN comes first, so a failed corner is the worst.
        worst = np.argmin(margins, axis=1, keepdims=True)
        self._margins = np.take_along_axis(margins, worst, 1)[:, 0]
        self._worst = np.take_along_axis(at_corners, worst, 1)[:, 0]
        self._shares = None
        if problem.num_hidden:
            designs = self._designs.astype(np.float32)
            self._shares = share_holding(problem, designs, findings.wanted, seed_words(seed, 3))

    def rows(self, unmet_finish: Finish, common: dict[str, Any]) -> list[dict[str, Any]]:
        """An object for each set, with the keys of a run's result."""
        findings, targets = self._findings, self._problem.targets
        effort, unmet = findings.effort, self._unmet()
        first_corner = {name: array[:, 0] for name, array in self._measured.items()}
        with np.errstate(invalid="ignore"):
            mean_return = effort.return_sum / effort.episodes
        columns = {
            "finish": self._finishes(unmet_finish),
            "message": [f"unmet: {', '.join(n)}" if n else SATISFIED_MESSAGE for n in unmet],
            "steps": effort.steps * findings.attempts,
            "episodes": effort.episodes,
            "satisfaction_quality": satisfaction_quality(self._verdict.miss, np),
            "step_quality": findings.best.step_quality,
            "mean_return": np.where(effort.episodes > 0, mean_return, None),
            "failed_evaluations": effort.failed_evaluations,
            **{key: [value] * findings.sets for key, value in common.items()},
            "evaluations": effort.evaluations * self._problem.num_corners,
            "design": _records(self._design_columns()),
            "measurements": _records(first_corner | targets.by_name(self._worst)),
            "unmet": unmet,
            "targets": _records({name: _records(c) for name, c in self._standings().items()}),
        }
        if self._problem.corners:
            corners = (
                _records({name: array[:, corner] for name, array in self._measured.items()})
                for corner in range(self._problem.num_corners)
            )
            columns["corners"] = list(map(list, zip(*corners, strict=True)))
        if self._shares is not None:
            columns["share_holding"] = self._shares
        return _records(columns)

    def table(self, unmet_finish: Finish) -> dict[str, Any]:
        """Columns for a spreadsheet."""
        findings, targets = self._findings, self._problem.targets
        columns = {
            "row": range(1, findings.sets + 1),
            "finish": self._finishes(unmet_finish),
            "unmet": [" ".join(names) for names in self._unmet()],
            "evaluations": findings.effort.evaluations * self._problem.num_corners,
        }
        if self._shares is not None:
            columns["share_holding"] = self._shares
        columns |= {f"design.{name}": values for name, values in self._design_columns().items()}
        names = iter(targets.element_names)
        for target, standing in zip(targets.each, self._standings().values(), strict=True):
            flat = {key: array.reshape(findings.sets, -1) for key, array in standing.items()}
            for element, name in zip(range(target.size), names, strict=False):
                columns |= {f"{name}.{key}": array[:, element] for key, array in flat.items()}
        return {name: _listed(column) for name, column in columns.items()}

    def _design_columns(self) -> dict[str, np.ndarray]:
        return {
            parameter.name: column.astype(int) if parameter.is_integer else column
            for parameter, column in zip(
                self._problem.parameters.each, self._designs.T, strict=True
            )
        }

    def _standings(self) -> dict[str, dict[str, np.ndarray]]:
        """For each target: what was wanted, beside what was measured at the worst corner."""
        targets, wanted = self._problem.targets, self._findings.wanted
        arrays = {
            "min": wanted.low,
            "max": wanted.high,
            "equals": wanted.low,
            "tolerance": targets.tolerance(wanted, np),
            "measured": self._worst,
            "margin": self._margins,
            "holds": self._margins >= 0,
        }
        named = {key: targets.by_name(array) for key, array in arrays.items()}
        return {
            target.name: {
                key: named[key][target.name]
                for key in arrays
                if key in (*target.keys, "measured", "margin", "holds")
                or (key, target.kind) == ("tolerance", "equals")
            }
            for target in targets.each
        }

    def _unmet(self) -> list[list[str]]:
        holds = self._problem.targets.by_name(self._margins >= 0)
        whole = {name: array.reshape(len(array), -1).all(axis=1) for name, array in holds.items()}
        return [[name for name, held in row.items() if not held] for row in _records(whole)]

    def _finishes(self, unmet_finish: Finish) -> np.ndarray:
        out_of_steps = self._findings.effort.steps >= self._findings.limit
        unmet = np.where(out_of_steps, Finish.LIMIT.value, unmet_finish.value)
        return np.where(self.satisfied, Finish.SATISFIED.value, unmet)


def _listed(column: Any) -> Any:
    return column.tolist() if isinstance(column, np.ndarray) else column


def _records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    rows = zip(*map(_listed, columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
