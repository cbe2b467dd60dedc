"""Frames on a socket, and channels that encrypt them."""

import contextlib
import socket
import struct
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import DTypeLike
from pydantic import ValidationError

from fedward_core.errors import IntegrityError, UnreachableError
from fedward_core.schema import Schema

EVERYONE, SITE, DEALER = 253, 254, 255
"""Addresses other than a party's position in its session. SITE is the far end of a link to the dealer."""
MAX_CONTENT = 2**20
TAG_BYTES = 16
MAX_FRAME = MAX_CONTENT + TAG_BYTES
MAX_UNREAD = 2**32
"""Bytes that may wait on one connection: more than the largest model's weights and one batch."""
GREETING_SECONDS = 10.0
SILENCE_SECONDS = 600.0

Route = tuple[int, int]
"""From whom, and to whom."""
Message = TypeVar("Message", bound=Schema)

_HEADER = struct.Struct("!BBI")
_NONCE = struct.Struct("!BBxxQ")


class LostError(UnreachableError):
    """A connection closed, or the party at the position `silent` kept it waiting. Worth another try."""

    def __init__(self, silent: int | None = None) -> None:
        super().__init__("A party to encrypted inference was lost.")
        self.silent = silent


class Wire:
    """One TCP connection. A thread always drains it, so two parties that both send never block each other."""

    def __init__(self, connection: socket.socket, *, patience: float, max_unread: int = MAX_UNREAD) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(2 * patience)
        self.patience, self.max_unread = patience, max_unread
        self.closed = threading.Event()
        self.relay: Callable[[Route, bytes], bool] = lambda route, frame: False
        """Sees each frame first, and says whether it took it."""
        self.on_close: Callable[[], None] = lambda: None
        self._connection = connection
        self._sending = threading.Lock()
        self._arrival = threading.Condition()
        self._inbox: defaultdict[Route, deque[bytes]] = defaultdict(deque)
        self._unread = 0
        threading.Thread(target=self._drain, name="fedward-wire", daemon=True).start()

    def send(self, route: Route, frame: bytes) -> None:
        try:
            with self._sending:
                self._connection.sendall(_HEADER.pack(*route, len(frame)) + frame)
        except OSError:
            raise LostError from None

    def ready(self, route: Route, seconds: float) -> bool:
        """Wait until `receive` would not."""
        with self._arrival:
            return bool(self._arrival.wait_for(lambda: self._inbox[route] or self.closed.is_set(), seconds))

    def receive(self, route: Route, seconds: float | None = None) -> bytes:
        with self._arrival:
            if not self.ready(route, seconds or self.patience):
                raise LostError(silent=route[0])
            if not self._inbox[route]:
                raise LostError
            frame = self._inbox[route].popleft()
            self._unread -= _HEADER.size + len(frame)
            return frame

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def _drain(self) -> None:
        with contextlib.suppress(OSError, LostError), self._connection.makefile("rb") as stream:
            while len(header := stream.read(_HEADER.size)) == _HEADER.size:
                source, target, length = _HEADER.unpack(header)
                if length > min(MAX_FRAME, self.max_unread - self._unread):
                    break
                if len(frame := stream.read(length)) < length:
                    break
                if not self.relay((source, target), frame):
                    with self._arrival:
                        self._inbox[source, target].append(frame)
                        self._unread += _HEADER.size + length
                        self._arrival.notify()
        self.close()
        with self._sending:
            self._connection.close()
        with self._arrival:
            self.closed.set()
            self._arrival.notify()
        self.on_close()


class Channel:
    """One direction, sealed by AES-GCM. The nonce holds route and count, so no frame can be replayed."""

    def __init__(self, wire: Wire, key: bytes, route: Route) -> None:
        self._wire, self._cipher, self._route = wire, AESGCM(key), route
        self._count = 0

    def send(self, message: Schema) -> None:
        self._seal(message.model_dump_json().encode())

    def receive(self, kind: type[Message], seconds: float | None = None) -> Message:
        frame = self._wire.receive(self._route, seconds)
        content = bytearray(max(0, len(frame) - TAG_BYTES))
        self._unseal(frame, content)
        return parse(kind, content)

    def send_array(self, array: np.ndarray) -> None:
        content = array.ravel().view(np.uint8)
        for start in range(0, len(content), MAX_CONTENT):
            self._seal(content[start : start + MAX_CONTENT].data)

    def receive_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """The receiver says what it expects, so no sender can make it allocate more."""
        array = np.empty(shape, dtype)
        content = array.ravel().view(np.uint8)
        for start in range(0, len(content), MAX_CONTENT):
            self._unseal(self._wire.receive(self._route), content[start : start + MAX_CONTENT].data)
        return array

    def _seal(self, content: bytes | memoryview) -> None:
        self._wire.send(self._route, self._cipher.encrypt(self._next_nonce(), content, None))

    def _unseal(self, frame: bytes, place: bytearray | memoryview) -> None:
        if len(frame) != len(place) + TAG_BYTES:
            raise IntegrityError("A party sent a message of the wrong size. Check its version of fedward.")
        try:
            self._cipher.decrypt_into(self._next_nonce(), frame, None, place)
        except InvalidTag:
            raise IntegrityError(
                "A message of encrypted inference was altered on its way. Check the dealer and the network."
            ) from None

    def _next_nonce(self) -> bytes:
        self._count += 1
        return _NONCE.pack(*self._route, self._count)


def parse(kind: type[Message], content: bytes | bytearray) -> Message:
    try:
        return kind.model_validate_json(content)
    except ValidationError:
        raise IntegrityError(
            f"A party to encrypted inference sent no valid {kind.__name__}. Check its version of fedward."
        ) from None
