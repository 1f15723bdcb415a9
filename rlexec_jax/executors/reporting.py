"""From a chunk's summary to the display and the trace file."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rlexec_jax.core.errors import BadInput
from rlexec_jax.core.progress import Progress
from rlexec_jax.executors.context import OptimizationContext
from rlexec_jax.loop.summary import Summary
from rlexec_jax.loop.trace import Trace
from rlexec_jax.store.lines import JsonLines

_TRACE_ROWS = 4096


def trace_rows(path: Path | None, unit: int) -> int:
    """The room that a chunk needs for its trace: a multiple of `unit`, or 0 for none."""
    return max(_TRACE_ROWS // unit, 1) * unit if path else 0


class Reporter:
    """Reports one run. `steps` are the steps of the batch from before a resume."""

    def __init__(
        self,
        context: OptimizationContext,
        stack: ExitStack,
        batch_size: int,
        trace: Path | None,
        steps: int = 0,
    ) -> None:
        self._context = context
        self._batch_size = batch_size
        self._first_step = self._steps = steps
        self._trace = None
        if trace:
            try:
                self._trace = JsonLines(trace, lambda line: line["step"] <= steps)
            except OSError as error:
                raise BadInput(f"--trace {trace}: {error.strerror}") from error
            stack.callback(self._trace.close)
        self._start = self._running_time()

    def trace(self, summary: Summary) -> None:
        steps = int(summary.totals.steps)
        if self._trace and summary.trace is not None:
            self._trace.write(_trace_lines(summary.trace, self._steps, steps))
        self._steps = steps

    def report(self, summary: Summary) -> Progress:
        self.trace(summary)
        figures: dict[str, Any] = {
            "steps": self._steps * self._batch_size,
            "episodes": int(summary.totals.episodes),
            "failed_evaluations": int(summary.totals.failed_evaluations),
            "satisfaction_quality": float(summary.satisfaction_quality),
            "step_quality": float(summary.step_quality),
            "step_quality_counts": summary.step_quality_counts.tolist(),
            "mean_return": None if math.isnan(summary.mean_return) else float(summary.mean_return),
            "steps_per_second": self._rate(),
            "metrics": {name: value.tolist() for name, value in summary.metrics.items()},
        }
        self._context.update_display(**figures)
        return Progress(**figures)

    def finish(self) -> None:
        """Complete the trace, and count the time that the run took to end."""
        if self._trace:
            self._trace.wait()
        self._context.update_display(steps_per_second=self._rate())

    def _rate(self) -> float:
        taken = (self._steps - self._first_step) * self._batch_size
        return taken / (self._running_time() - self._start)

    def _running_time(self) -> float:
        """The host driver's pieces compile as they are first called."""
        return time.perf_counter() - self._context.host.compile_seconds


def _trace_lines(trace: Trace, before: int, after: int) -> Iterator[dict[str, Any]]:
    columns = [column[: after - before].tolist() for column in trace]
    for step, row in enumerate(zip(*columns, strict=True), before + 1):
        yield {"step": step, **dict(zip(trace._fields, row, strict=True))}
