"""From `executor.kind` to an executor."""

import inspect
from typing import Any

from rlexec_jax.config.references import resolve
from rlexec_jax.config.schema import Config
from rlexec_jax.config.validation import setting
from rlexec_jax.core.errors import BadInput
from rlexec_jax.executors.base import BaseExecutor
from rlexec_jax.executors.rl import RLExecutor


def make_executor(config: Config, **options: Any) -> BaseExecutor:
    kind = config.executor.kind
    subject = setting("executor.kind", kind)
    cls = resolve("executor.kind", kind, config.folder, {"rl": RLExecutor})
    if not (isinstance(cls, type) and issubclass(cls, BaseExecutor)):
        raise BadInput(f"{subject}: should be a subclass of rlexec_jax.BaseExecutor")
    try:
        inspect.signature(cls).bind(config, **options)
    except TypeError as error:
        raise BadInput(f"{subject}: this executor {error}") from error
    return cls(config, **options)
