"""The page's routes, and the server around them."""

import secrets
import socket
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import uvicorn
from fastapi import Body, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError

from rlexec_jax.core.errors import BadInput
from rlexec_jax.store.files import strict_json
from rlexec_jax.store.spreadsheets import Style, write_sheet
from rlexec_jax.web.board import Board
from rlexec_jax.web.document import document, plotly_script
from rlexec_jax.web.guard import Guard
from rlexec_jax.web.project import StartRequest
from rlexec_jax.web.views import View

MOST_COMPARED = 8
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Server:
    """It listens from the moment that it is made, and answers while `run` lasts."""

    def __init__(self, board: Board, host: str, port: int, more_hosts: Iterable[str] = ()) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            raise BadInput(
                f"cannot listen on {host}, port {port}: {error.strerror}. "
                "Choose another --port; 0 takes any that is free."
            ) from error
        # A reply's head and body are two writes, and the second would wait 40 ms.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.token = secrets.token_urlsafe(32)
        name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.port = self._socket.getsockname()[1]
        self.origin = f"http://{f'[{name}]' if ':' in name else name}:{self.port}"
        self.url = f"{self.origin}/?token={self.token}"
        app = Guard(_routes(board, self.token), self.token, [host, *more_hosts])
        # No access log: it would hold the token.
        settings = uvicorn.Config(
            app, lifespan="off", ws="none", access_log=False, log_level="warning"
        )
        self._server = uvicorn.Server(settings)

    def run(self) -> None:
        """Until `stop`, or in the main thread until a signal."""
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


def _routes(board: Board, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.get("/")
    def page() -> Response:
        text = document("page", "rlexec", None, f"plotly.js?token={token}")
        return Response(text, media_type="text/html", headers=_HEADERS)

    @app.get("/plotly.js")
    def plotly() -> Response:
        kept = {"Cache-Control": "private, max-age=86400"}
        return Response(plotly_script(), media_type="text/javascript", headers=_HEADERS | kept)

    @app.get("/api/project")
    def project() -> Response:
        return _json(board.choices())

    @app.get("/api/runs")
    def runs(
        key: Annotated[list[str] | None, Query(max_length=MOST_COMPARED)] = None,
        charts: bool = True,
    ) -> Response:
        return _json(board.snapshot(key or [], charts))

    @app.post("/api/start")
    def start(request: StartRequest) -> Response:
        return _json({"key": board.start(request)})

    @app.post("/api/stop")
    def stop(key: Annotated[str, Body(embed=True)]) -> Response:
        board.stop(key)
        return _json({})

    @app.get("/api/design")
    def design(key: str, form: Literal["csv", "json", "netlist"]) -> Response:
        shown = board.snapshot([key], charts=False)["shown"]
        if not (shown and shown[0].get("netlist" if form == "netlist" else "design")):
            raise BadInput("that run has no such design")
        suffix, content = _DOWNLOADS[form](shown[0])
        name = quote(f"{shown[0]['model']}-design{suffix}", safe="")
        saved = {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
        return Response(content, media_type="application/octet-stream", headers=_HEADERS | saved)

    @app.exception_handler(BadInput)
    def refuse(request: Request, error: BadInput) -> Response:
        return _json({"error": str(error)}, 400)

    @app.exception_handler(RequestValidationError)
    def refuse_form(request: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        return _json({"error": f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"}, 400)

    return app


def _json(value: Any, status: int = 200) -> Response:
    return Response(strict_json(value), status, _HEADERS, "application/json")


def _as_csv(view: View) -> tuple[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        path, design = Path(folder, "design.csv"), view["design"]
        write_sheet(path, {"parameter": design, "value": design.values()}, Style())
        return ".csv", path.read_bytes()


def _as_json(view: View) -> tuple[str, bytes]:
    record = {"model": view["model"], "finish": view["status"]} | {
        name: view[name] for name in ("message", "design", "measurements", "targets")
    }
    return ".json", strict_json(record, indent=2).encode() + b"\n"


def _as_netlist(view: View) -> tuple[str, bytes]:
    path = Path(view["netlist"])
    try:
        return path.suffix, path.read_bytes()
    except OSError as error:
        raise BadInput(f"{path.name} cannot be read: {error.strerror}") from error


_DOWNLOADS: dict[str, Callable[[View], tuple[str, bytes]]] = {
    "csv": _as_csv,
    "json": _as_json,
    "netlist": _as_netlist,
}
