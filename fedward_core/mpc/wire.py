"""Connections that carry frames, and channels that encrypt them."""

import contextlib
import socket
import struct
import threading
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable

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

_HEADER = struct.Struct("!BBI")
_NONCE = struct.Struct("!BBxxQ")


class LostError(UnreachableError):
    """A connection closed, or the party at the position `silent` did not answer. It is worth trying again."""

    def __init__(self, silent: int | None = None) -> None:
        super().__init__("A party to encrypted inference was lost.")
        self.silent = silent


class Wire(ABC):
    """One end of a connection. Arriving frames wait in an inbox, so two parties that both send never block."""

    def __init__(self, *, patience: float, max_unread: int = MAX_UNREAD) -> None:
        self.patience = patience
        """How many seconds `receive` waits."""
        self.max_unread = max_unread
        self.closed = threading.Event()
        self.relay: Callable[[Route, bytes], bool] = lambda route, frame: False
        """Sees each frame first, and says whether it took it."""
        self.on_close: Callable[[], None] = lambda: None
        self._arrival = threading.Condition()
        self._inbox: defaultdict[Route, deque[bytes]] = defaultdict(deque)
        self._unread = 0

    def send(self, route: Route, frame: bytes) -> None:
        """Pass a frame to the other end. Raises LostError if the connection has closed."""
        try:
            self._write(route, frame)
        except OSError:
            raise LostError from None

    def ready(self, route: Route, seconds: float) -> bool:
        """Wait up to `seconds` for a frame on `route` or for the connection to close. Says if either came."""
        with self._arrival:
            return bool(self._arrival.wait_for(lambda: self._inbox[route] or self.closed.is_set(), seconds))

    def receive(self, route: Route, seconds: float | None = None) -> bytes:
        """The next frame on `route`. Raises LostError if none comes."""
        with self._arrival:
            if not self.ready(route, seconds or self.patience):
                raise LostError(silent=route[0])
            if not self._inbox[route]:
                raise LostError
            frame = self._inbox[route].popleft()
            self._unread -= _HEADER.size + len(frame)
            return frame

    @abstractmethod
    def close(self) -> None:
        """Close both ends. Frames that have arrived can still be received."""

    @abstractmethod
    def _write(self, route: Route, frame: bytes) -> None: ...

    def _has_room_for(self, length: int) -> bool:
        return length <= min(MAX_FRAME, self.max_unread - self._unread)

    def _deliver(self, route: Route, frame: bytes) -> None:
        if not self.relay(route, frame):
            with self._arrival:
                self._inbox[route].append(frame)
                self._unread += _HEADER.size + len(frame)
                self._arrival.notify()

    def _mark_closed(self) -> None:
        with self._arrival:
            if self.closed.is_set():
                return
            self.closed.set()
            self._arrival.notify()
        self.on_close()


class SocketWire(Wire):
    """A TCP connection, which a thread of its own keeps reading."""

    def __init__(self, connection: socket.socket, *, patience: float, max_unread: int = MAX_UNREAD) -> None:
        super().__init__(patience=patience, max_unread=max_unread)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(2 * patience)
        self._connection = connection
        self._sending = threading.Lock()
        threading.Thread(target=self._read, name="fedward-wire", daemon=True).start()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def _write(self, route: Route, frame: bytes) -> None:
        with self._sending:
            self._connection.sendall(_HEADER.pack(*route, len(frame)) + frame)

    def _read(self) -> None:
        with contextlib.suppress(OSError, LostError), self._connection.makefile("rb") as stream:
            while len(header := stream.read(_HEADER.size)) == _HEADER.size:
                source, target, length = _HEADER.unpack(header)
                if not self._has_room_for(length) or len(frame := stream.read(length)) < length:
                    break
                self._deliver((source, target), frame)
        self.close()
        with self._sending:
            self._connection.close()
        self._mark_closed()


class MemoryWire(Wire):
    """A connection between threads of one process. It carries the same encrypted frames, without copying."""

    def __init__(
        self, other: MemoryWire | None = None, *, patience: float, max_unread: int = MAX_UNREAD
    ) -> None:
        """Make the first end, or the second by giving the first as `other`."""
        super().__init__(patience=patience, max_unread=max_unread)
        self._other = other or self
        self._other._other = self

    def close(self) -> None:
        self._mark_closed()
        self._other._mark_closed()

    def _write(self, route: Route, frame: bytes) -> None:
        if not self._other._has_room_for(len(frame)):
            self.close()
        if self.closed.is_set():
            raise LostError
        self._other._deliver(route, frame)


SHORTCUTS: dict[tuple[str, int], Callable[[MemoryWire], None]] = {}
"""By address, the dealers that take connections from their own process without a socket."""


def connect(address: tuple[str, int], *, patience: float) -> Wire:
    """A connection to the dealer at `address`."""
    if accept := SHORTCUTS.get(address):
        accept(wire := MemoryWire(patience=patience))
        return wire
    try:
        return SocketWire(socket.create_connection(address, GREETING_SECONDS), patience=patience)
    except OSError:
        raise LostError(silent=DEALER) from None


class Channel:
    """One route on a wire, encrypted by AES-GCM. The nonce holds the route and a count, so no frame replays."""

    def __init__(self, wire: Wire, key: bytes, route: Route) -> None:
        self._wire = wire
        self._cipher = AESGCM(key)
        self._route = route
        self._count = 0

    def send(self, message: Schema) -> None:
        """Send a message as JSON."""
        self._seal(message.model_dump_json().encode())

    def receive[Message: Schema](self, kind: type[Message], seconds: float | None = None) -> Message:
        """The next message, which must be a valid `kind`."""
        frame = self._wire.receive(self._route, seconds)
        content = bytearray(max(0, len(frame) - TAG_BYTES))
        self._unseal(frame, content)
        return parse(kind, content)

    def send_array(self, array: np.ndarray) -> None:
        """Send an array's words, in as many frames as they need."""
        content = array.ravel().view(np.uint8)
        for start in range(0, len(content), MAX_CONTENT):
            self._seal(content[start : start + MAX_CONTENT].data)

    def receive_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """The next array. The receiver gives its size, so a sender cannot make it allocate more."""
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


def parse[Message: Schema](kind: type[Message], content: bytes | bytearray) -> Message:
    """Read JSON as a `kind`, or raise IntegrityError."""
    try:
        return kind.model_validate_json(content)
    except ValidationError:
        raise IntegrityError(
            f"A party to encrypted inference sent no valid {kind.__name__}. Check its version of fedward."
        ) from None
