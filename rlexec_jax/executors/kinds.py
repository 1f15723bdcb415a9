"""From `executor.kind` to an executor."""

import inspect
from typing import Any

from rlexec_jax.config.loading import ConfigSource, load_config
from rlexec_jax.config.references import resolve
from rlexec_jax.config.validation import setting
from rlexec_jax.core.errors import BadInput
from rlexec_jax.executors.base import BaseExecutor
from rlexec_jax.executors.cmaes import CMAESExecutor
from rlexec_jax.executors.rl import RLExecutor
from rlexec_jax.executors.sobol import SobolExecutor
from rlexec_jax.executors.surrogate.executor import SurrogateExecutor

_BUILT_IN = {
    "rl": RLExecutor,
    "cmaes": CMAESExecutor,
    "random": SobolExecutor,
    "surrogate": SurrogateExecutor,
}


def make_executor(source: ConfigSource, **options: Any) -> BaseExecutor:
    """The executor that `executor.kind` names. `options` are those of its class."""
    config = load_config(source, options.pop("overrides", None))
    if options.get("mode") == "sweep":
        from rlexec_jax.executors.sweep.executor import SweepExecutor

        return SweepExecutor(config, **options)
    kind = config.executor_kind
    subject = setting("executor.kind", kind)
    cls = resolve("executor.kind", kind, config.folder, _BUILT_IN)
    if not (isinstance(cls, type) and issubclass(cls, BaseExecutor)):
        raise BadInput(f"{subject}: should be a subclass of rlexec_jax.BaseExecutor")
    try:
        inspect.signature(cls).bind(config, **options)
    except TypeError as error:
        raise BadInput(f"{subject}: this executor {error}") from error
    return cls(config, **options)
