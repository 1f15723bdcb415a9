"""The verbs that make a run."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from rlexec_jax.cli import startup
from rlexec_jax.cli.output import end_with, refusals
from rlexec_jax.config.loading import load_config, parse_overrides
from rlexec_jax.executors.stopping import Stop


def run(
    mode: str, path: Path, overrides: list[str] | None, models: Path, as_json: bool, **flags: Any
) -> None:
    stop = Stop()
    with stop.on_signals(), refusals(as_json):
        # What a user's code prints must not get into the result.
        with redirect_stdout(sys.stderr):
            config = load_config(path, parse_overrides(overrides or []))

            with startup.lasting_imports():
                from rlexec_jax.executors.kinds import make_executor
                from rlexec_jax.executors.runtime import use_all_cores

                use_all_cores()
                startup.import_gymnax_without_plotting()
            given = {name: value for name, value in flags.items() if value}
            result = make_executor(config, mode=mode, models=models, stop=stop, **given).run()
        end_with(result, as_json)
