"""From `executor.loggers` to loggers."""

from contextlib import ExitStack

from rlexec_jax.config.references import resolve
from rlexec_jax.config.validation import setting
from rlexec_jax.core.errors import BadInput, blame
from rlexec_jax.display.loggers import Loggers, TensorBoard
from rlexec_jax.executors import hosts
from rlexec_jax.executors.context import OptimizationContext

_KEY = "executor.loggers"


def open_loggers(context: OptimizationContext, stack: ExitStack) -> Loggers:
    config, opened = context.config, []
    for name in config.executor.loggers if hosts.is_first() else ():
        logger = resolve(_KEY, name, config.folder, {"tensorboard": TensorBoard})
        if not (hasattr(logger, "log") and hasattr(logger, "close")):
            raise BadInput(f"{setting(_KEY, name)}: a logger needs the methods log and close")
        with blame(f"{setting(_KEY, name)} cannot be built from the model's folder"):
            opened.append(logger(context.model.path) if isinstance(logger, type) else logger)
    loggers = Loggers(opened, context.notify)
    stack.callback(loggers.close)
    return loggers
