"""An invitation: one line of text that lets one site find the coordinator, recognise it and be admitted."""

import base64
import hashlib
from typing import Annotated, Self

import msgpack
from pydantic import Field

from deployment.link.cards import Endpoint
from fedward_core.errors import PlanError
from fedward_core.plan import Name
from fedward_core.schema import Schema

PREFIX = "fedward1-"
JOIN_PATH = "/v1/join"
MAX_LETTERS = 4000
_CHECK_BYTES = 4

Bytes32 = Annotated[bytes, Field(min_length=32, max_length=32, strict=True)]


class Invitation(Schema):
    """Whoever holds it can be admitted as `site`, so it is a secret until it is used."""

    gateway: Endpoint
    pin: Bytes32
    """The SHA-256 of the gateway's certificate."""
    secret: Annotated[Bytes32, Field(repr=False)]
    """The TLS key with which the site calls the gateway once. The coordinator does not keep it."""
    site: Name
    hospital: Name

    def text(self) -> str:
        gateway = self.gateway
        content = msgpack.packb([gateway.host, gateway.port, self.pin, self.secret, self.site, self.hospital])
        return PREFIX + base64.b32encode(content + _check(content)).decode().rstrip("=").lower()

    @classmethod
    def from_text(cls, text: str) -> Self:
        """It survives what mail does to a long line: wrapping, quoting, and a full stop after it."""
        letters = "".join(filter(str.isalnum, text[:MAX_LETTERS].lower().partition(PREFIX)[2]))
        try:
            decoded = base64.b32decode(letters + "=" * (-len(letters) % 8), casefold=True)
            content = decoded[:-_CHECK_BYTES]
            check = decoded[-_CHECK_BYTES:]
            if check == _check(content):
                host, port, pin, secret, site, hospital = msgpack.unpackb(content)
                gateway = Endpoint(host=host, port=port)
                return cls(gateway=gateway, pin=pin, secret=secret, site=site, hospital=hospital)
        except ValueError, TypeError:
            pass
        raise PlanError(
            f"The invitation is incomplete or mistyped. Copy all of it again, from {PREFIX} to its end, "
            "and put it in quotes if it has line breaks."
        )


def _check(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_CHECK_BYTES]
