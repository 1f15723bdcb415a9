"""The verbs that make a run."""

import functools
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from rlexec_jax.cli import startup
from rlexec_jax.cli.cluster import Cluster
from rlexec_jax.cli.output import end_with, refusals
from rlexec_jax.config.loading import load_config, parse_overrides
from rlexec_jax.config.schema import Config
from rlexec_jax.executors.result import Result
from rlexec_jax.executors.stopping import Stop


def run(
    mode: str,
    path: Path,
    overrides: list[str] | None,
    models: Path,
    as_json: bool,
    hosts: tuple[Any, ...] | None = None,
    **flags: Any,
) -> None:
    """`hosts` are the flags of a verb that several processes can run together."""
    stop = Stop()
    with stop.on_signals(), refusals(as_json):
        changes = parse_overrides(overrides or [])
        given = {name: value for name, value in flags.items() if value}
        job = functools.partial(_job, mode, load_config(path, changes), changes, models, given)
        cluster = Cluster.of(*hosts) if hosts else None
        end_with(cluster.run(job) if cluster else job(stop, lambda: None), as_json)


def _job(
    mode: str,
    config: Config,
    changes: dict[str, Any],
    models: Path,
    options: dict[str, Any],
    stop: Stop,
    before_the_backend: Callable[[], None],
) -> Result:
    # What a user's code prints must not get into the result.
    with redirect_stdout(sys.stderr):
        with startup.lasting_imports():
            from rlexec_jax.executors.kinds import make_executor
            from rlexec_jax.executors.runtime import use_all_cores

            use_all_cores()
            before_the_backend()
            startup.import_libraries()
        if trial := options.pop("trial", None):
            from rlexec_jax.executors.sweep.adoption import trial_config

            own = {key: value for key, value in changes.items() if key.lower() != "model"}
            config = load_config(trial_config(config, trial, models), own)
        return make_executor(config, mode=mode, models=models, stop=stop, **options).run()
