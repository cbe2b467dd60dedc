"""The Ray cluster that `RAY_ADDRESS` names, if any."""

import os
import socket

from fedward_core import loopback
from fedward_core.errors import StudyError


def own_host() -> str:
    """The address at which a simulation's workers reach this machine. Without a cluster it is loopback."""
    host, colon, port = (address := os.environ.get("RAY_ADDRESS", "")).rpartition(":")
    if not colon or "://" in address:
        return loopback.HOST
    try:
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((host, int(port)))  # This only looks up the route. Nothing is sent.
            return probe.getsockname()[0]
    except (OSError, ValueError, OverflowError) as error:
        raise StudyError(
            f"RAY_ADDRESS={address} cannot be reached ({error}). Give the head's IPv4 address and port."
        ) from None
