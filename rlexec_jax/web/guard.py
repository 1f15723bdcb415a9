"""Which requests reach the page: those with the token, under our own name, from our own page."""

import ipaddress
import secrets
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

MOST_BODY_BYTES = 2**20
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Guard:
    """There is no cookie, so a browser never adds the token to another site's request."""

    def __init__(self, app: ASGIApp, token: str, hosts: Iterable[str]) -> None:
        self._app = app
        self._token = token.encode()
        self._hosts = {name.lower() for name in (*_LOOPBACK, *hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(HTTPConnection(scope))
        app = JSONResponse({"error": refusal[1]}, refusal[0]) if refusal else self._app
        await app(scope, receive, send)

    def _refusal(self, request: HTTPConnection) -> tuple[int, str] | None:
        headers = request.headers
        host = headers.get("host", "").lower()
        if not self._is_ours(host):
            return 403, "this host name is not allowed: see --allow-host"
        if (origin := headers.get("origin")) and origin.lower().partition("://")[2] != host:
            return 403, "requests from other origins are refused"
        bearer = headers.get("authorization", "").removeprefix("Bearer ")
        given = bearer or request.query_params.get("token", "")
        if not secrets.compare_digest(given.encode(), self._token):
            return 401, "the token is missing or wrong: open the address that rlexec serve printed"
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not length.isdecimal():
            return 411, "a request must state its length"
        if int(length) > MOST_BODY_BYTES:
            return 413, f"a request may be at most {MOST_BODY_BYTES:,} bytes"
        return None

    def _is_ours(self, host: str) -> bool:
        """At any port, for the sake of tunnels."""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            # On every interface we go by any address. Only a name can be rebound to us.
            everywhere = self._hosts & {"0.0.0.0", "::"}
            return name in self._hosts or bool(everywhere and ipaddress.ip_address(name))
        return False
