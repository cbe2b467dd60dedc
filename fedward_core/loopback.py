"""Loopback ports that other users of the machine can neither call nor take over.

Any user can connect to a port on 127.0.0.1, or listen on a free one. Linux knows who owns each socket, so
a server here asks it about every connection. Root is let in, since it could read the keys anyway.

`python -m fedward_core.loopback SCRIPT|MODULE [ARGUMENT...]` runs a Python server under the same rule.
"""

import os
import runpy
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
Address = tuple[str, int]
_ANYONE: Address = ("0.0.0.0", 0)

# From linux/netlink.h, linux/sock_diag.h and linux/inet_diag.h.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_ALL = 0xFFFFFFFF
_HEADER = struct.Struct("=IHHII")
_ANSWER = struct.Struct("=6x2s56xII")
"""Of an `inet_diag_msg`: the remote port, the user and the inode."""

_accept = socket.socket.accept
_bind = socket.socket.bind


class OwnUserSocket(socket.socket):
    """A listening socket that hangs up on other users before reading a byte."""

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = _accept(self)
        if not is_own_user(connection):
            connection.close()
            raise ConnectionAbortedError  # Servers take this for a caller who left, and go on.
        return connection, address


def own_user_listener() -> OwnUserSocket:
    """A listener on a free loopback port."""
    listener = OwnUserSocket(proto=socket.IPPROTO_TCP)
    listener.bind((HOST, 0))
    listener.listen()
    return listener


def is_own_user(connection: socket.socket) -> bool:
    """Whether this user made an accepted loopback connection."""
    try:
        return _is_ours(connection.getpeername(), connection.getsockname())
    except OSError:
        return False


def own_user_listens(port: int) -> bool:
    """Whether the server on a loopback port is this user's. Ask before trusting a port that a file names."""
    return _is_ours((HOST, port), _ANYONE)


@contextmanager
def held_port() -> Iterator[int]:
    """A free port for a `guarded` server. No other user can listen on it, even while that server restarts."""
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)  # Linux shares it within one user only.
        yield holder.getsockname()[1]


def guarded(server: str) -> list[str]:
    """The command that runs a Python script or module so that it serves only this user, on a `held_port`."""
    return [sys.executable, "-P", "-m", "fedward_core.loopback", server]


def _is_ours(local: Address, remote: Address) -> bool:
    if sys.platform != "linux":
        return True
    try:
        user, inode = _ask_kernel(local, remote)
    except OSError:  # A sandbox may forbid netlink.
        user, inode = _read_socket_table(local, remote)
    # A socket that its program has closed has no inode, and may be listed as root's.
    return inode != 0 and user in (0, os.geteuid())


def _ask_kernel(local: Address, remote: Address) -> tuple[int, int]:
    """The user and inode of the socket with these two ends."""
    ends = struct.pack(
        "!HH16s16s", local[1], remote[1], socket.inet_aton(local[0]), socket.inet_aton(remote[0])
    )
    request = struct.pack("=BB2xI36sIII", socket.AF_INET, socket.IPPROTO_TCP, _ALL, ends, 0, _ALL, _ALL)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(
            _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + request
        )
        answer = kernel.recv(4096)
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        raise OSError("The kernel did not describe the socket.")
    port, user, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # For a connection that is gone, the kernel describes a listener on its port instead.
    return (user, inode) if int.from_bytes(port) == remote[1] else (0, 0)


def _read_socket_table(local: Address, remote: Address) -> tuple[int, int]:
    """The same from /proc, which takes time in proportion to the machine's sockets."""
    ends = [
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
        for host, port in (local, remote)
    ]
    for row in map(str.split, Path("/proc/net/tcp").read_text().splitlines()):
        if row[1:3] == ends:
            return int(row[7]), int(row[9])
    return 0, 0


def _run_guarded() -> None:
    def bind(listener: socket.socket, address: Any) -> None:
        if listener.family == socket.AF_INET and address[1]:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        _bind(listener, address)

    for name, method in (("accept", OwnUserSocket.accept), ("bind", bind)):
        setattr(socket.socket, name, method)
    sys.modules["uvloop"] = None  # type: ignore[assignment]  # It would accept connections in C, unchecked.
    del sys.argv[0]
    if os.sep in sys.argv[0]:
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _run_guarded()
