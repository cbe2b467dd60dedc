"""What Flower's own error replies mean for a site."""

from flwr.app import Error
from flwr.common.constant import ErrorCode

SILENT = "no answer before the deadline"
OFFLINE = "offline"

_CAUSES = {ErrorCode.MESSAGE_UNAVAILABLE: SILENT, ErrorCode.NODE_UNAVAILABLE: OFFLINE}


def cause_of_error(error: Error) -> str:
    return _CAUSES.get(error.code, f"Flower reported {error.reason!r:.300}")
