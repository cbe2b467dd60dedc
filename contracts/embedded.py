"""The default chain: a durable folder, served by JSON-RPC on loopback to its own user.

`python -m contracts.embedded FOLDER PORT` serves it until it is interrupted, and prints its address.
"""

import argparse
import json
import signal
import socket
import sys
import threading
from contextlib import ExitStack, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic_core import from_json

from contracts.abi import to_hex
from contracts.chain import MAX_TRANSACTION_BYTES, Chain, RevertedError
from fedward_core import loopback
from fedward_core.errors import FedwardError, LedgerError

MAX_REQUEST_BYTES = 3 * MAX_TRANSACTION_BYTES
MAX_BATCH = 1000


class EmbeddedChain:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._running = ExitStack()

    def start(self, port: int = 0) -> str:
        """Open or create the chain, serve it from a background thread, and return its address."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as running:
            try:
                running.enter_context(FileLock(self.folder / "lock", timeout=0, thread_local=False))
            except Timeout:
                raise LedgerError(f"{self.folder} is being served already. Use or stop that chain.") from None
            chain = Chain(self.folder)
            running.callback(chain.journal.close)
            try:
                server = _Server(port, chain)
            except OSError as error:
                raise LedgerError(
                    f"The chain cannot listen on port {port} ({error}). Pick another."
                ) from None
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True, name="chain").start()
            running.callback(server.stop)
            self._running = running.pop_all()
        return f"http://127.0.0.1:{server.server_port}"

    def stop(self) -> None:
        self._running.close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, port: int, chain: Chain) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.chain: Chain | None = chain
        self.turn = threading.Lock()

    def server_bind(self) -> None:
        # HTTPServer's own would ask DNS for this machine's name.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def verify_request(self, request: Any, _address: Any) -> bool:
        return loopback.is_own_user(request)

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        with self.turn:
            self.chain = None

    def answer(self, request: Any) -> object:
        reply = {"jsonrpc": "2.0", "id": request.get("id") if isinstance(request, dict) else None}
        with self.turn:
            if self.chain is None:
                raise ConnectionAbortedError
            try:
                if (method := self.chain.methods.get(request["method"])) is None:
                    return reply | {"error": {"code": -32601, "message": "this chain has no such method"}}
                return reply | {"result": method(*request.get("params", ()))}
            except RevertedError as error:
                return reply | {"error": {"code": 3, "message": str(error), "data": to_hex(error.output)}}
            except (FedwardError, OSError) as error:
                return reply | {"error": {"code": -32000, "message": str(error)}}
            except Exception:  # Whatever malformed parameters raise, the chain goes on.
                return reply | {"error": {"code": -32602, "message": "invalid request"}}


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    timeout = 600

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        # A web page cannot send this content type to another origin unasked.
        if self.headers.get_content_type() != "application/json":
            return self.send_error(HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
        try:
            if not 0 <= (length := int(self.headers.get("Content-Length", ""))) <= MAX_REQUEST_BYTES:
                return self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            request = _parse(self.rfile.read(length))
        except ValueError:
            return self.send_error(HTTPStatus.BAD_REQUEST)
        answer = self.server.answer
        body = json.dumps(list(map(answer, request)) if isinstance(request, list) else answer(request))
        self.send_response_only(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())
        return None

    def log_message(self, *_: object) -> None:
        """Requests are not worth a line each."""


def _parse(body: bytes) -> object:
    request = from_json(body)  # Unlike `json`, it bounds nesting whatever py-evm sets the recursion limit to.
    if isinstance(request, list) and len(request) > MAX_BATCH:
        raise ValueError
    return request


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve an embedded chain on loopback.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("port", type=int, help="0 picks a free one")
    arguments = parser.parse_args()
    chain, stopping = EmbeddedChain(arguments.folder), threading.Event()
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: stopping.set())
    try:
        print(chain.start(arguments.port), flush=True)
    except FedwardError as error:
        sys.exit(str(error))
    stopping.wait()
    chain.stop()


if __name__ == "__main__":
    main()
