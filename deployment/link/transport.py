"""The HTTP/1.1 that both ends of the sites' link speak: whole POST requests, and CONNECT for a tunnel.

A request is parsed in full and made anew on its way on, so none of its headers or framing gets past.
"""

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from ssl import SSLContext
from typing import Any

import h11
import httpx

MAX_BODY = 2**24
"""Flower cuts a message into objects of 5 MiB."""
REQUEST_SECONDS = 300.0
CONNECT_SECONDS = 10.0
_READ_BYTES = 2**18
_PROTOBUF = "application/protobuf"

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True)
class HttpRequest:
    """A request that has arrived in full."""

    method: str
    target: str
    body: bytes


@dataclass(frozen=True)
class Response:
    """A status and a body. No header is passed on."""

    status: int
    body: bytes = b""


@dataclass(frozen=True)
class Tunnel:
    """The answer to a CONNECT: the connection to pass bytes to and from."""

    streams: Streams
    allowed: Callable[[], bool]
    """Asked every second for as long as the tunnel is open."""


async def converse(streams: Streams, answer: Callable[[HttpRequest], Awaitable[Response | Tunnel]]) -> None:
    """Answer one connection's requests until it closes, falls silent or says anything malformed."""
    reader, writer = streams
    http = h11.Connection(h11.SERVER)
    with closing(writer), suppress(h11.ProtocolError):
        while True:
            async with asyncio.timeout(REQUEST_SECONDS):
                request = await _receive(http, reader)
            if isinstance(outcome := await answer(request), Tunnel):
                writer.write(http.send(h11.Response(status_code=HTTPStatus.OK, headers=[])))
                outcome.streams[1].write(http.trailing_data[0])
                return await splice(streams, outcome.streams, outcome.allowed)
            headers = [("Content-Length", str(len(outcome.body))), ("Content-Type", _PROTOBUF)]
            events = h11.Response(status_code=outcome.status, headers=headers), h11.Data(outcome.body)
            writer.write(b"".join(http.send(event) for event in (*events, h11.EndOfMessage())))
            await asyncio.wait_for(writer.drain(), REQUEST_SECONDS)
            http.start_next_cycle()


async def splice(one: Streams, other: Streams, allowed: Callable[[], bool] = lambda: True) -> None:
    """Pass bytes both ways until either end hangs up. The services at the ends keep their own deadlines."""

    async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await reader.read(_READ_BYTES):
                writer.write(data)
                await writer.drain()

    pumps = [asyncio.create_task(pump(one[0], other[1])), asyncio.create_task(pump(other[0], one[1]))]
    with closing(one[1]), closing(other[1]):
        try:
            while allowed() and not any(each.done() for each in pumps):
                await asyncio.wait(pumps, timeout=1, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in pumps:
                each.cancel()


async def open_tunnel(streams: Streams, target: str, headers: str = "") -> int:
    """Ask a proxy or the gateway to CONNECT to `target`, and return its status. After 200, the tunnel is open."""
    reader, writer = streams
    writer.write(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{headers}\r\n".encode())
    try:
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), CONNECT_SECONDS)
        return int(head.split()[1])
    except asyncio.IncompleteReadError, asyncio.LimitOverrunError, IndexError, ValueError:
        raise ConnectionAbortedError from None


async def connect(host: str, port: int) -> Streams:
    reader, writer = await asyncio.wait_for(
        asyncio.open_connection(host, port, limit=_READ_BYTES), CONNECT_SECONDS
    )
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return reader, writer


def client(
    base_url: str, tls: SSLContext | None = None, proxy: httpx.Proxy | None = None
) -> httpx.AsyncClient:
    """It follows no redirect, and uses only the given proxy. Its idle connections close before a server's."""
    return httpx.AsyncClient(
        base_url=base_url,
        verify=tls or False,  # Without a context the address is plain HTTP, on loopback.
        trust_env=False,
        proxy=proxy,
        headers={"Content-Type": _PROTOBUF, "Accept": _PROTOBUF, "Accept-Encoding": "identity"},
        timeout=httpx.Timeout(REQUEST_SECONDS, connect=CONNECT_SECONDS),
        limits=httpx.Limits(max_keepalive_connections=8, keepalive_expiry=4),
    )


async def post(to: httpx.AsyncClient, path: str, body: bytes, seconds: float) -> Response:
    """An answer past `MAX_BODY` counts as a broken connection, so the other end cannot fill this one's memory."""
    timeout = httpx.Timeout(seconds, connect=CONNECT_SECONDS)
    async with to.stream("POST", path, content=body, timeout=timeout) as response:
        content = bytearray()
        async for piece in response.aiter_raw():
            content += piece
            if len(content) > MAX_BODY:
                raise ConnectionAbortedError
        return Response(response.status_code, bytes(content))


@contextmanager
def closing(writer: asyncio.StreamWriter) -> Iterator[None]:
    """For the whole of a connection's task. A lost peer or a shutdown is no fault of ours."""
    try:
        with suppress(OSError, asyncio.CancelledError):
            yield
    finally:
        writer.close()


@dataclass(frozen=True)
class Loop:
    """Lets other threads run coroutines on a `background_loop`."""

    _loop: asyncio.AbstractEventLoop

    def call[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


@contextmanager
def background_loop() -> Iterator[Loop]:
    """An event loop in a thread of its own. Its connections end with the block."""
    started: Future[asyncio.AbstractEventLoop] = Future()
    over = asyncio.Event()

    async def main() -> None:
        started.set_result(asyncio.get_running_loop())
        await over.wait()

    thread = threading.Thread(target=asyncio.run, args=(main(),), daemon=True)
    thread.start()
    try:
        yield Loop(started.result())
    finally:
        started.result().call_soon_threadsafe(over.set)
        thread.join(CONNECT_SECONDS)


async def _receive(http: h11.Connection, reader: asyncio.StreamReader) -> HttpRequest:
    method = ""
    target = ""
    body = bytearray()
    while True:
        event = http.next_event()
        if event is h11.NEED_DATA:
            http.receive_data(await reader.read(_READ_BYTES))
        elif isinstance(event, h11.Request):
            method = event.method.decode()
            target = event.target.decode()
        elif isinstance(event, h11.Data) and len(body) + len(event.data) <= MAX_BODY:
            body += event.data
        elif isinstance(event, h11.EndOfMessage):
            return HttpRequest(method, target, bytes(body))
        else:
            raise ConnectionAbortedError
