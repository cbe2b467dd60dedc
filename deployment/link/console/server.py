"""Serving a console on loopback, under an address that only the folder's owner can read.

The secret is part of the path and not a cookie, since a browser sends a cookie to every port on the machine,
another user's too. No other page knows the address, so none can send a request to it.
"""

import secrets
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from deployment.link import lifetime
from fedward_core import loopback
from fedward_core.errors import FedwardError, StudyError
from fedward_core.files import write_atomically

MAX_FORM_BYTES = 2**18
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src data:; frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@contextmanager
def serving(folder: Path, routes: Sequence[BaseRoute], port: int) -> Iterator[str]:
    """Serve `routes` from a thread, and give their address. Port 0 takes any free one."""
    secret = secrets.token_urlsafe(32)
    try:
        listener = socket.create_server((loopback.HOST, port))
    except (OSError, OverflowError) as error:
        raise StudyError(f"The console cannot listen on port {port} ({error}). Check --console.") from None

    async def guard(request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = _refusal(request, secret) or await call_next(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    static = Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app = Starlette(
        routes=[Mount(f"/{secret}", routes=[*routes, static])],
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)],
        exception_handlers={FedwardError: _explained, OSError: _explained},
    )
    app.state.root = f"/{secret}/"
    # The access log would hold the secret.
    config = uvicorn.Config(
        app, loop="asyncio", ws="none", lifespan="off", access_log=False, log_config=None, proxy_headers=False
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    address = f"http://{loopback.HOST}:{listener.getsockname()[1]}/{secret}/"
    write_atomically(lifetime.console_file(folder), address)
    thread.start()
    try:
        yield address
    finally:
        lifetime.console_file(folder).unlink(missing_ok=True)
        server.should_exit = True
        thread.join(2)


def _refusal(request: Request, secret: str) -> Response | None:
    given = request.scope["path"].removeprefix("/").partition("/")[0]
    host = request.headers.get("host", "")
    if given == "favicon.ico":  # Browsers ask for it by themselves.
        return Response(status_code=HTTPStatus.NO_CONTENT)
    if not secrets.compare_digest(given.encode(), secret.encode()):
        text = (
            "This address is wrong or old. `fedward site console` or `fedward coordinator console` gives it."
        )
    elif host.partition(":")[0] not in (loopback.HOST, "localhost"):
        text = "The console answers only as 127.0.0.1 or localhost."
    elif request.method == "GET":
        return None
    elif request.headers.get("origin") != f"http://{host}":
        text = "The console takes forms only from its own pages."
    elif (
        not (length := request.headers.get("content-length", "")).isdecimal() or int(length) > MAX_FORM_BYTES
    ):
        text = f"A form may hold up to {MAX_FORM_BYTES:,} bytes."
    else:
        return None
    return PlainTextResponse(text, HTTPStatus.FORBIDDEN)


def _explained(_: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), HTTPStatus.CONFLICT)
