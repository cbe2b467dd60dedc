"""The default chain: a durable folder that answers JSON-RPC, within its process and on loopback.

`python -m contracts.embedded FOLDER PORT` serves it until it is interrupted, and prints its address.
"""

import argparse
import json
import secrets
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

from contracts import transport
from contracts.chain import MAX_TRANSACTION_BYTES, Chain
from fedward_core import loopback
from fedward_core.errors import FedwardError, LedgerError

MAX_REQUEST_BYTES = 3 * MAX_TRANSACTION_BYTES
MAX_BATCH = 1000
MAX_REPLY_BYTES = 256 << 20


class EmbeddedChain:
    """Runs the chain in `folder`. Only the address `coordinator` may create contracts on it.

    With None, that is whoever created the first. Name it wherever others can reach a chain that is still empty.
    """

    def __init__(self, folder: Path, coordinator: str | None = None) -> None:
        self.folder = folder
        self._coordinator = coordinator
        self._running = ExitStack()

    def start(self, port: int | None = 0, host: str = loopback.HOST) -> str:
        """Open or create the chain, and return its address. Threads of this process reach it by a plain call.

        Other processes reach it on the loopback `port`: 0 picks a free one, and None opens none.
        On another `host` than loopback, the address ends in a secret, and only its holders are answered.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as running:
            try:
                running.enter_context(FileLock(self.folder / "lock", timeout=0, thread_local=False))
            except Timeout:
                raise LedgerError(f"{self.folder} is being served already. Use or stop that chain.") from None
            chain = Chain(self.folder, self._coordinator)
            running.callback(chain.close)
            if port is None:
                url = f"{transport.IN_PROCESS_SCHEME}://{secrets.token_hex(8)}"
            else:
                url = _serve(chain, host, port, running)
            transport.IN_PROCESS[url] = chain.answer
            running.callback(transport.IN_PROCESS.pop, url, None)
            self._running = running.pop_all()
        return url

    def stop(self) -> None:
        """Stop answering and release the folder. Every block is on disk already."""
        self._running.close()


def _serve(chain: Chain, host: str, port: int, running: ExitStack) -> str:
    try:
        server = running.enter_context(_Server(host, port, chain))
    except OSError as error:
        raise LedgerError(f"The chain cannot listen on port {port} ({error}). Pick another.") from None
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True, name="chain").start()
    running.callback(server.shutdown)
    return f"http://{host}:{server.server_port}{server.secret_path}"


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, host: str, port: int, chain: Chain) -> None:
        super().__init__((host, port), _Handler)
        self.chain = chain
        self.secret_path = "" if host == loopback.HOST else f"/{secrets.token_hex(32)}"

    def server_bind(self) -> None:
        # HTTPServer's own would ask DNS for this machine's name.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def verify_request(self, request: Any, _address: Any) -> bool:
        return bool(self.secret_path) or loopback.is_own_user(request)

    def reply_to(self, request: object) -> str | None:
        """The JSON that answers a request or a batch, or None if that would be too long to hold in memory."""
        if not isinstance(request, list):
            return json.dumps(self.chain.answer(request))
        replies = []
        size = 0
        for each in request:
            replies.append(json.dumps(self.chain.answer(each)))
            if (size := size + len(replies[-1])) > MAX_REPLY_BYTES:
                return None
        return f"[{','.join(replies)}]"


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
        if (secret := self.server.secret_path) and not secrets.compare_digest(
            self.path.encode(), secret.encode()
        ):
            return self.send_error(HTTPStatus.FORBIDDEN)
        # A web page cannot send this content type to another origin unasked.
        if self.headers.get_content_type() != "application/json":
            return self.send_error(HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
        try:
            if not 0 <= (length := int(self.headers.get("Content-Length", ""))) <= MAX_REQUEST_BYTES:
                return self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            request = _parse(self.rfile.read(length))
        except ValueError:
            return self.send_error(HTTPStatus.BAD_REQUEST)
        if (body := self.server.reply_to(request)) is None:
            return self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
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
    """Serve a chain until SIGINT or SIGTERM."""
    parser = argparse.ArgumentParser(description="Serve an embedded chain on loopback.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("port", type=int, help="0 picks a free one")
    parser.add_argument(
        "--coordinator", help="the one address that may create contracts; by default the first to"
    )
    arguments = parser.parse_args()
    chain = EmbeddedChain(arguments.folder, arguments.coordinator)
    stopping = threading.Event()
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
