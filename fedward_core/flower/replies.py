"""What Flower's own error replies mean for a site."""

from flwr.app import Error
from flwr.common.constant import ErrorCode

SILENT = "no answer before the deadline"
OFFLINE = "offline"


def cause_of_error(error: Error) -> str:
    return OFFLINE if error.code == ErrorCode.NODE_UNAVAILABLE else f"Flower reported {error.reason!r:.300}"
