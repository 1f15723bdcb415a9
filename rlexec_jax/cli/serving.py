"""The verb that serves the page."""

import sys
from contextlib import closing, redirect_stdout
from pathlib import Path

import typer

from rlexec_jax.cli import startup
from rlexec_jax.cli.output import refusals
from rlexec_jax.core.errors import BadInput
from rlexec_jax.executors.stopping import Stop
from rlexec_jax.store.files import strict_json
from rlexec_jax.web.project import Project


def serve_page(
    folder: Path, models: Path, host: str, port: int, more_hosts: list[str], as_json: bool
) -> None:
    with refusals(as_json), startup.lasting_imports():
        project = Project(folder, models)
        try:
            from rlexec_jax.web.server import Server
        except ModuleNotFoundError as error:
            raise BadInput(
                f"{error}: the page needs the extra `serve`, which is `pip install fastapi uvicorn`"
            ) from error
        from rlexec_jax.executors.connector import Connector
        from rlexec_jax.executors.runtime import use_all_cores
        from rlexec_jax.web.board import Board

        use_all_cores()
        startup.import_libraries()
    stop = Stop()
    # Closing the board stops the run in hand, which saves.
    with stop.on_signals(), refusals(as_json), closing(Board(project, Connector())) as board:
        server = Server(board, host, port, more_hosts)
        words = f"Open {server.url}\nCtrl-C stops the runs and the server."
        address = {"url": server.url, "port": server.port, "token": server.token}
        print(strict_json(address) if as_json else words, flush=True)
        with redirect_stdout(sys.stderr):
            if not stop.requested:
                server.run()
    raise typer.Exit(128 + stop.signal if stop.signal else 0)
