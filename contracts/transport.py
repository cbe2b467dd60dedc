"""Carries JSON-RPC requests to a node: by a call within this process, over loopback, or through web3.

web3's middleware is left out. It would cost round trips, and it refuses proof-of-authority headers.
"""

import json
import os
import threading
from collections.abc import Callable, Sequence
from functools import cache
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from fedward_core.errors import LedgerError

if TYPE_CHECKING:
    from web3 import HTTPProvider

REPLY_SECONDS = 30.0
IN_PROCESS_SCHEME = "in-process"

Request = tuple[str, Sequence[object]]
"""A method and its parameters."""

IN_PROCESS: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {}
"""The embedded chains that this process runs, by address. Each answers one JSON-RPC request."""
os.register_at_fork(after_in_child=IN_PROCESS.clear)


class RejectedError(Exception):
    """The node, or a proxy before it, answered with an HTTP status that trying again will not change."""

    def __init__(self, status: int) -> None:
        self.status = status


def exchange(url: str, requests: Sequence[Request]) -> list[Any]:
    """One reply for each request. An OSError or ValueError means that none came, and trying again may help."""
    calls = [
        {"jsonrpc": "2.0", "id": number, "method": method, "params": parameters}
        for number, (method, parameters) in enumerate(requests)
    ]
    if answer := IN_PROCESS.get(url):
        return list(map(answer, calls))
    parts = urlsplit(url)
    if parts.scheme == IN_PROCESS_SCHEME:
        raise LedgerError("The study's embedded chain has stopped, or runs in another process.")
    if parts.scheme not in ("http", "https"):
        raise LedgerError("A ledger's address starts with http:// or https://. Correct ledger.rpc.")
    # The embedded chain and a site's tunnel to it have this form. They do without web3, which takes 0.5 s to import.
    if url == f"http://127.0.0.1:{parts.port}":
        replies = _over_loopback(parts.netloc, calls)
    else:
        replies = _through_web3(url, requests)
    # A batch that is refused as a whole gets one error. Other replies may come in any order.
    return sorted(replies, key=lambda reply: reply.get("id") or 0) if isinstance(replies, list) else [replies]


class _Connections(dict[str, HTTPConnection]):
    """One thread's open connections, which close when the thread ends."""

    def __del__(self) -> None:
        for connection in self.values():
            connection.close()


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.connections = _Connections()


_THREAD = _PerThread()
os.register_at_fork(after_in_child=lambda: _THREAD.connections.clear())


def _over_loopback(host: str, calls: list[dict[str, Any]]) -> Any:
    if host not in _THREAD.connections:
        _THREAD.connections[host] = HTTPConnection(host, timeout=REPLY_SECONDS)
    connection = _THREAD.connections[host]
    try:
        connection.request("POST", "/", json.dumps(calls).encode(), {"Content-Type": "application/json"})
        response = connection.getresponse()
        body = response.read()
    except BaseException as error:
        connection.close()  # Or the next request would be given this one's reply.
        if isinstance(error, HTTPException):
            raise ConnectionError from error
        raise
    _check_status(response.status)
    return json.loads(body)


def _through_web3(url: str, requests: Sequence[Request]) -> Any:
    from requests import HTTPError

    provider: Any = _provider(url, os.getpid())
    try:
        return provider.make_batch_request(requests)
    except HTTPError as error:
        if error.response is not None:
            _check_status(error.response.status_code)
        raise


def _check_status(status: int) -> None:
    if status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
        raise ConnectionError
    if status != HTTPStatus.OK:
        raise RejectedError(status)


@cache
def _provider(url: str, _process: int) -> HTTPProvider:
    """One per node and process, to keep its connections open."""
    from requests import Session
    from web3 import HTTPProvider

    parts = urlsplit(url)
    session = Session()
    # The environment's proxies are for other hosts, and looking them up slows every call.
    session.trust_env = parts.scheme == "https" or parts.hostname not in ("127.0.0.1", "localhost", "::1")
    return HTTPProvider(url, {"timeout": REPLY_SECONDS, "allow_redirects": False}, session)
