"""What all executors share: configuration, display, stopping, and exactly one finish."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_args

from rlexec_jax.config.loading import ConfigSource, load_config
from rlexec_jax.config.schema import RLExecutorConfig
from rlexec_jax.core.errors import BadInput, describe, suggestion
from rlexec_jax.core.progress import Progress
from rlexec_jax.display.base import BackgroundDisplay, Display
from rlexec_jax.display.terminal import terminal_display
from rlexec_jax.executors.context import Mode, OptimizationContext
from rlexec_jax.executors.result import Finish, Result
from rlexec_jax.executors.runtime import use_compile_cache
from rlexec_jax.executors.stopping import Stop
from rlexec_jax.store import presence
from rlexec_jax.store.model import Model

_REPORTED = [f.name for f in dataclasses.fields(Progress) if f.name in Result.__annotations__]


class BaseExecutor:
    """One run. A subclass writes `run()`, which starts from `build_optimization_context()`.

    Whatever `run()` does, the caller gets a `Result`, or `BadInput` before any work.
    """

    def __init__(
        self,
        config: ConfigSource,
        executor_config: RLExecutorConfig | None = None,
        *,
        mode: Mode = "train",
        models: str | os.PathLike[str] = "models",
        overrides: Mapping[str, Any] | None = None,
        display: Display | bool = True,
        stop: Stop | None = None,
    ) -> None:
        """`executor_config` and `overrides` (by dotted key) replace values of `config`."""
        if mode not in get_args(Mode):
            raise BadInput(f"mode = {mode!r}: unknown mode. {suggestion(mode, get_args(Mode))}")
        limits = executor_config.model_dump(exclude_unset=True) if executor_config else {}
        limits = {f"executor.{key}": value for key, value in limits.items()}
        self.config = load_config(config, limits | dict(overrides or {}))
        self.mode = mode
        self.model = Model(Path(models).expanduser().absolute(), self.config.model)
        self.progress = Progress()
        self.result: Result | None = None
        self.can_succeed = True
        """Whether inference that reaches its limit has failed, and exits with 3."""
        self._wanted_display = display
        self._display: Display | None = None
        self._stop = stop or Stop()
        self._asked_by_command: Callable[[], bool] = lambda: False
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
        from rlexec_jax.config.tasks import build_task

        return OptimizationContext(
            self.config, self.mode, self.model, build_task(self.config), self
        )

    def request_stop(self) -> None:
        """Ask the run to stop. Any thread may call this."""
        self._stop.request()

    def is_stop_requested(self) -> bool:
        if self._asked_by_command():
            self._stop.request()
        return self._stop.requested

    def update_display(self, **figures: Any) -> None:
        self.progress = dataclasses.replace(self.progress, **figures)
        if self._display:
            self._display.show(self.progress)

    def notify(self, text: str) -> None:
        if self._display:
            self._display.notice(text)

    def finish_optimization(self, code: Finish | str, message: str, **details: Any) -> Result:
        """End the run. If it has ended already, the first finish stands."""
        if self.result is None:
            finish = Finish(code)
            figures = {name: getattr(self.progress, name) for name in _REPORTED}
            self.result = Result(
                finish, message, self._exit_status(finish), details=details, **figures
            )
            self.update_display(phase=finish.value)
        return self.result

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
            self._asked_by_command = stack.enter_context(presence.attend(self.model, self.mode))
            self._open_display(stack)
            use_compile_cache()
            return self._run_to_a_finish(run)

    def _open_display(self, stack: ExitStack) -> None:
        wanted = self._wanted_display
        if wanted is not False:
            title = f"{self.mode} {self.model.name}"
            self._display = BackgroundDisplay(terminal_display(title) if wanted is True else wanted)
            stack.callback(self._display.close)

    def _run_to_a_finish(self, run: Callable[[Any], Any]) -> Result:
        try:
            run(self)
        except Exception as error:
            if self.result or (isinstance(error, BadInput) and not self.progress.steps):
                raise
            result = self.finish_optimization(Finish.ERROR, describe(error))
            self.result = dataclasses.replace(result, error=error)
        if self.result:
            return self.result
        if self.is_stop_requested():
            return self.finish_optimization(Finish.STOPPED, "stopped on request")
        return self.finish_optimization(Finish.ERROR, "run() ended without finish_optimization")
