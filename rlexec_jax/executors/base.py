"""What all executors share: configuration, display, stopping, and exactly one finish."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar, get_args

from rlexec_jax.config.host_worlds import HostServices
from rlexec_jax.config.loading import ConfigSource, load_config
from rlexec_jax.config.schema import RLExecutorConfig
from rlexec_jax.core.errors import (
    BadInput,
    Interrupted,
    OutOfEvaluations,
    WorldFailed,
    describe,
    suggestion,
)
from rlexec_jax.core.finish import Finish
from rlexec_jax.core.progress import Progress
from rlexec_jax.display.base import BackgroundDisplay, Display
from rlexec_jax.display.terminal import terminal_display
from rlexec_jax.executors import hosts
from rlexec_jax.executors.compiling import release_old_programs, timing_compiles
from rlexec_jax.executors.context import Mode, OptimizationContext, evaluations_message
from rlexec_jax.executors.result import STOPPED_MESSAGE, Result
from rlexec_jax.executors.runtime import use_compile_cache
from rlexec_jax.executors.search import Search
from rlexec_jax.executors.stopping import Stop
from rlexec_jax.store import presence
from rlexec_jax.store.model import Model

_REPORTED = [f.name for f in dataclasses.fields(Progress) if f.name in Result.__annotations__]


class BaseExecutor:
    """One run. A subclass writes `run()`, which starts from `build_optimization_context()`.

    Whatever `run()` does, the caller gets a `Result`, or `BadInput` before any work.
    """

    modes: ClassVar[tuple[Mode, ...]] = ("train", "infer", "eval")
    """The kinds of run that it makes."""

    def __init__(
        self,
        config: ConfigSource,
        executor_config: RLExecutorConfig | None = None,
        *,
        mode: Mode = "train",
        models: str | os.PathLike[str] = "models",
        overrides: Mapping[str, Any] | None = None,
        targets: str | os.PathLike[str] | None = None,
        output: str | os.PathLike[str] | None = None,
        display: Display | bool = True,
        stop: Stop | None = None,
    ) -> None:
        """`executor_config` and `overrides` (by dotted key) replace values of `config`.

        `targets` is a file with a problem's sets of targets; `output`, one for the results.
        """
        if mode not in get_args(Mode):
            raise BadInput(f"mode = {mode!r}: unknown mode. {suggestion(mode, get_args(Mode))}")
        if mode not in self.modes:
            raise BadInput(f"{type(self).__name__} has no {mode}: use {' or '.join(self.modes)}")
        limits = executor_config.model_dump(exclude_unset=True) if executor_config else {}
        limits = {f"executor.{key}": value for key, value in limits.items()}
        self.config = load_config(config, limits | dict(overrides or {}))
        if targets and (self.config.problem is None or mode == "train"):
            raise BadInput(f"--targets {targets}: only infer and eval of a [problem] take it")
        if output and (self.config.problem is None or mode != "infer"):
            raise BadInput(f"--output {output}: only infer of a [problem] takes it")
        self._files = [Path(path).expanduser() if path else None for path in (targets, output)]
        self._context: OptimizationContext | None = None
        self._compile_times: list[float] = []
        self.mode = mode
        self.model = Model(Path(models).expanduser().absolute(), self.config.model)
        self.progress = Progress()
        self.result: Result | None = None
        self._how_it_ran: dict[str, Any] = {}
        self.can_succeed = True
        """Whether inference that reaches its limit has failed, and exits with 3."""
        self._wanted_display = display
        self._display: Display | None = None
        self._stop = stop or Stop()
        self.on_progress: Callable[[Progress], None] = lambda progress: None
        """Called in the run's own thread with every update, so it must be quick."""
        self._attendance: presence.Attendance | None = None
        self._resources = ExitStack()
        self._running = False

    def __init_subclass__(cls) -> None:
        if "run" in vars(cls):
            run = cls.run
            supervised = functools.wraps(run)(lambda self: self._supervise(run))
            cls.run = supervised  # type: ignore[method-assign]

    def run(self) -> Result:
        raise NotImplementedError(f"{type(self).__name__} does not define run")

    def build_optimization_context(self) -> OptimizationContext:
        # Importing gymnax is slow and starts the backend, so other errors come first.
        from rlexec_jax.config.any_task import build_any_task

        if self._context is None:
            config, model = self.config, self.model
            services = HostServices(
                model, self._resources, self.is_stop_requested, self.update_display, self.notify
            )
            task = build_any_task(config, self.mode, services)
            search = Search(config, task.meter, model, *self._files) if task.meter else None
            self._context = OptimizationContext(config, self.mode, model, task, self, search)
        return self._context

    def close(self) -> None:
        """End the workers of a context that was built outside `run()`, which ends its own."""
        self._resources.close()

    @property
    def compile_seconds(self) -> float:
        return math.fsum(self._compile_times)

    def request_stop(self) -> None:
        """Ask the run to stop. Any thread may call this."""
        self._stop.request()

    def is_stop_requested(self) -> bool:
        if self._attendance and self._attendance():
            self._stop.request()
        return self._stop.requested

    def update_display(self, **figures: Any) -> None:
        figures.setdefault("compile_seconds", self.compile_seconds)
        self.progress = dataclasses.replace(self.progress, **figures)
        self.on_progress(self.progress)
        if self._display:
            self._display.show(self.progress)

    def notify(self, text: str) -> None:
        if self._display:
            self._display.notice(text)

    def finish_optimization(self, code: Finish | str, message: str, **details: Any) -> Result:
        """End the run. If it has ended already, the first finish stands."""
        if self.result is None:
            finish, message, found = self._with_findings(Finish(code), message)
            self.update_display(phase=finish.value)
            figures = {name: getattr(self.progress, name) for name in _REPORTED}
            if self.progress.evaluations is not None:
                found["evaluations"] = self.progress.evaluations
            self.result = Result(
                finish,
                message,
                self._exit_status(finish),
                details=self._how_it_ran | details | found,
                **figures,
            )
        return self.result

    def _with_findings(self, finish: Finish, message: str) -> tuple[Finish, str, dict[str, Any]]:
        context = self._context
        if not (context and context.search):
            return finish, message, {}
        looked_for_designs = self.mode == "infer" and finish is not Finish.ERROR
        if self.mode == "eval" or not (looked_for_designs or context.findings.total.evaluations):
            return finish, message, {}
        context.show_findings()
        rates = {
            key: getattr(self.progress, key) for key in ("steps_per_second", "compile_seconds")
        }
        try:
            conclusion = context.search.conclude(finish, message, rates | self._how_it_ran)
        except Exception as error:
            return Finish.ERROR, message if finish is Finish.ERROR else describe(error), {}
        self.update_display(**conclusion.figures)
        return conclusion.finish, conclusion.message, conclusion.details

    def _exit_status(self, finish: Finish) -> int:
        if finish is Finish.STOPPED and self._stop.signal:
            return 128 + self._stop.signal
        if finish is Finish.LIMIT and self.mode == "infer" and self.can_succeed:
            return 3
        return 1 if finish is Finish.ERROR else 0

    def _supervise(self, run: Callable[[Any], Any]) -> Any:
        if self._running:
            return run(self)
        if self.result is not None:
            raise RuntimeError("an executor makes one run; build another for the next")
        self._running = True
        with ExitStack() as stack:
            stack.callback(setattr, self, "_running", False)
            stack.enter_context(self._stop.on_signals())
            self.model.require_readable()
            if hosts.is_first():
                self._attend(stack)
            stack.callback(self.close)
            use_compile_cache()
            release_old_programs()
            stack.enter_context(timing_compiles(self._compile_times.append))
            return self._run_to_a_finish(run)

    def _attend(self, stack: ExitStack) -> None:
        """Mark the run as live, and show it: to its user, and to any page that watches."""
        attendance = self._attendance = stack.enter_context(presence.attend(self.model, self.mode))

        @stack.push
        def publish_the_end(kind: Any, error: BaseException | None, traceback: Any) -> None:
            refusal = {"finish": Finish.ERROR, "message": str(error)}
            attendance.publish(self.progress, self.result.as_dict() if self.result else refusal)

        wanted, title = self._wanted_display, f"{self.mode} {self.model.name}"
        display = terminal_display(title) if wanted is True else None if wanted is False else wanted
        self._display = BackgroundDisplay(display, attendance.publish)
        stack.callback(self._display.close)

    def _run_to_a_finish(self, run: Callable[[Any], Any]) -> Result:
        try:
            with hosts.noticing_losses():
                run(self)
        except OutOfEvaluations:
            return self.finish_optimization(Finish.LIMIT, evaluations_message(self.config))
        except Interrupted:
            if self._context and self._context.search and self.mode == "infer":
                return self._context.finish_search()
            return self.finish_optimization(Finish.STOPPED, STOPPED_MESSAGE)
        except Exception as error:
            if self.result or (isinstance(error, BadInput) and not self.progress.steps):
                raise
            message = str(error) if isinstance(error, WorldFailed | hosts.Lost) else describe(error)
            result = self.finish_optimization(Finish.ERROR, message)
            self.result = dataclasses.replace(result, error=error)
        if self.result:
            return self.result
        if self.is_stop_requested():
            return self.finish_optimization(Finish.STOPPED, STOPPED_MESSAGE)
        return self.finish_optimization(Finish.ERROR, "run() ended without finish_optimization")
