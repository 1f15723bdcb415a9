"""What every executor works with."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

from rlexec_jax.config.schema import Config
from rlexec_jax.executors.result import Finish, Result
from rlexec_jax.store.model import Model

if TYPE_CHECKING:
    from rlexec_jax.config.tasks import Task

Mode = Literal["train", "infer", "eval"]


class Host(Protocol):
    """The executor's services, as the context passes them on."""

    def update_display(self, **figures: Any) -> None: ...

    def notify(self, text: str) -> None: ...

    def is_stop_requested(self) -> bool: ...

    def finish_optimization(self, code: Finish | str, message: str, **details: Any) -> Result: ...


@dataclass(frozen=True)
class OptimizationContext:
    """The resolved configuration of a run, and its ways to report and to end."""

    config: Config
    mode: Mode
    model: Model
    task: "Task"
    host: Host

    def update_display(self, **figures: Any) -> None:
        """Report progress: any of the fields of `Progress`. It never waits for the terminal."""
        self.host.update_display(**figures)

    def notify(self, text: str) -> None:
        """Tell the user something, above the progress display."""
        self.host.notify(text)

    def is_stop_requested(self) -> bool:
        return self.host.is_stop_requested()

    def finish_optimization(self, code: Finish | str, message: str, **details: Any) -> Result:
        """End the run. `details` join the result's JSON."""
        return self.host.finish_optimization(code, message, **details)
