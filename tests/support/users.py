"""A second Unix user, for the tests' own servers. The kernel gives a socket the user who made it."""

import os
import socket
import subprocess
import sys

import pytest

OTHER_USER = 54321
_HAND_OVER = """
import array, os, socket
os.setuid({user})
made = socket.socket()
socket.send_fds(socket.socket(fileno=0), [b"."], [made.fileno()])
"""


def socket_of_another_user():
    if os.geteuid():
        pytest.skip("Acting as another user takes root.")
    ours, theirs = socket.socketpair()
    with ours, theirs:
        subprocess.run(
            [sys.executable, "-IS", "-c", _HAND_OVER.format(user=OTHER_USER)], stdin=theirs, check=True
        )
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


def connect_as_another_user(port):
    (connection := socket_of_another_user()).connect(("127.0.0.1", port))
    return connection


def hangs_up(connection, seconds=5):
    """Whether the server closes the connection without waiting for a request."""
    with connection:
        connection.settimeout(seconds)
        try:
            return connection.recv(1) == b""
        except TimeoutError:
            return False
