"""A run's search for designs: where its targets come from, and how it concludes."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from rlexec_jax.config.references import beside
from rlexec_jax.config.schema import Config
from rlexec_jax.config.targets_file import configured_targets, read_targets
from rlexec_jax.core.errors import BadInput
from rlexec_jax.core.finish import Finish
from rlexec_jax.executors.design_report import DesignReport
from rlexec_jax.executors.findings import Findings
from rlexec_jax.executors.result import SATISFIED_MESSAGE
from rlexec_jax.problems.meters import HostMeter, Meter
from rlexec_jax.problems.targets import TargetSet
from rlexec_jax.store.model import Model
from rlexec_jax.store.spreadsheets import Style, write_sheet

_FROM_THE_ROW = ("satisfaction_quality", "step_quality")
_DETAILS = ("design", "measurements", "unmet", "targets", "corners", "share_holding")


class Conclusion(NamedTuple):
    finish: Finish
    message: str
    figures: dict[str, Any]
    details: dict[str, Any]


class Search:
    def __init__(
        self, config: Config, meter: Meter, model: Model, file: Path | None, output: Path | None
    ) -> None:
        """`file` holds the sets of targets. The table of results goes to `output`."""
        problem = meter.problem
        wanted, self._style = configured_targets(problem.targets), Style()
        if file:
            wanted, self._style = read_targets(file, problem.targets)
        if output and not (output.is_file() or (output.parent.is_dir() and not output.exists())):
            raise BadInput(f"--output {output}: should be a file in a folder that exists")
        if output and file and output.exists() and output.samefile(file):
            raise BadInput(f"--output {output}: that would overwrite the targets")
        self._results = model.path / "results"
        self._stamp = f"{datetime.now():%Y%m%d-%H%M%S-%f}"
        if file and not output:
            output = self._results / f"{file.stem}-{self._stamp}.csv"
        self.findings = Findings(meter, wanted, config.executor.maximum_inference_steps)
        self.from_file = file is not None
        self._output = output
        self._seed = config.seed
        table = config.problem
        self._netlist = beside(config.folder, table.world) if table and table.is_netlist else None

    def use(self, wanted: TargetSet) -> None:
        """Replace the sets of targets, before the first step."""
        self.findings = Findings(self.findings.meter, wanted, self.findings.limit)

    def conclude(self, finish: Finish, message: str, shared: Mapping[str, Any]) -> Conclusion:
        """Only the exact evaluation of the designs decides whether the run is `satisfied`."""
        findings = self.findings
        report = DesignReport(findings, self._seed)
        unmet_finish = Finish.ERROR if finish is Finish.SATISFIED else finish
        rows = report.rows(unmet_finish, dict(shared))
        # The run is summed up by its first set that is unmet, if there is one.
        shown = rows[int(report.satisfied.argmin())]
        unmet = shown["message"]
        if findings.sets > 1:
            unmet = f"{(~report.satisfied).sum():,} of {findings.sets:,} sets of targets are unmet"
        if report.satisfied.all() and finish in (Finish.SATISFIED, Finish.LIMIT):
            finish, message = Finish.SATISFIED, SATISFIED_MESSAGE
        elif finish is Finish.SATISFIED:
            finish, message = Finish.ERROR, f"the executor claimed success, wrongly; {unmet}"
        elif finish is Finish.LIMIT:
            message = f"{message}; {unmet}"

        details = {key: shown[key] for key in _DETAILS if key in shown}
        details["evaluations"] = findings.total.evaluations * findings.problem.num_corners
        if self.from_file:
            details["results"] = rows
        try:
            self._write_netlists(rows, report)
            details |= {"netlist": shown["netlist"]} if "netlist" in shown else {}
        except OSError as error:
            finish, message = Finish.ERROR, f"the netlist cannot be written: {error}"
        if self._output:
            try:
                self._output.parent.mkdir(parents=True, exist_ok=True)
                write_sheet(self._output, report.table(unmet_finish), self._style)
                details["results_file"] = str(self._output)
            except OSError as error:
                finish, message = Finish.ERROR, f"{self._output} cannot be written: {error}"
        figures = {key: shown[key] for key in _FROM_THE_ROW} | {"targets": findings.first_targets()}
        return Conclusion(finish, message, figures, details)

    def _write_netlists(self, rows: list[dict[str, Any]], report: DesignReport) -> None:
        """A copy for each row's design, under the conditions of the first corner."""
        meter = self.findings.meter
        if not (isinstance(meter, HostMeter) and self._netlist):
            return
        folder = self._results / f"{self._netlist.stem}-{self._stamp}"
        folder.mkdir(parents=True, exist_ok=True)
        for number, (row, design) in enumerate(zip(rows, report.designs, strict=True), 1):
            path = folder / (f"{number}-" * self.from_file + self._netlist.name)
            meter.world.write_design(meter.inputs(design[None])[0], path)
            row["netlist"] = str(path)
