"""The public files that the parties hand each other. Each is signed, so one fingerprint vouches for all of it."""

import hashlib
import ipaddress
import re
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import AfterValidator, Field, ValidationError, field_validator

from fedward_core import signatures
from fedward_core.errors import IntegrityError, PlanError
from fedward_core.files import write_atomically
from fedward_core.identity import Identity
from fedward_core.plan import DealerParty, Member, Party
from fedward_core.schema import Schema

MAX_CARD_BYTES = 2**16
_HOST_NAME = re.compile(r"(?=.{1,253}$)([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?(\.(?!$)|$))+")


def _one_certificate(text: str) -> str:
    """Whatever follows the first certificate would otherwise be trusted with it."""
    return x509.load_pem_x509_certificate(text.encode()).public_bytes(Encoding.PEM).decode()


Certificate = Annotated[str, AfterValidator(_one_certificate)]


class Endpoint(Schema):
    """A host and a port that are safe to put in a request."""

    host: str
    port: Annotated[int, Field(ge=1, le=65535)]

    @classmethod
    def from_text(cls, text: str) -> Self:
        try:
            parts = urlsplit(f"//{text}")
            if parts.netloc == text and "@" not in text and parts.hostname:
                return cls.model_validate({"host": parts.hostname, "port": parts.port})
        except ValueError:
            pass
        raise PlanError(
            f"{text!r:.300} is not HOST:PORT. Write it as hub.example.org:8443 or [2001:db8::1]:8443."
        )

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @field_validator("host")
    @classmethod
    def _name_or_number(cls, host: str) -> str:
        try:
            return str(ipaddress.ip_address(host))
        except ValueError:
            if _HOST_NAME.fullmatch(name := host.encode("idna").decode()):
                return name
            raise


class _Card(Schema):
    WHAT: ClassVar[str]
    format: Literal[1] = 1
    party: Party
    certificate: Certificate
    signature: str = ""

    def signed(self, identity: Identity) -> Self:
        signature = signatures.sign(identity.signing_key, self._digest())
        return self.model_copy(update={"signature": signature.hex()})

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=2))
        path.chmod(0o644)

    @classmethod
    def load(cls, path: Path) -> Self:
        with path.open("rb") as file:
            return cls.from_bytes(file.read(MAX_CARD_BYTES), source=str(path))

    @classmethod
    def from_bytes(cls, content: bytes, *, source: str) -> Self:
        """Parse a card and check its signature. `source` names it in an error."""
        try:
            card = cls.model_validate_json(content)
        except ValidationError:
            raise PlanError(f"{source} is not {cls.WHAT}. Get the file again.") from None
        if card._signer() != card.party.address:
            raise IntegrityError(f"{source} was altered after it was signed. Get the file again.")
        return card

    def _digest(self) -> bytes:
        return hashlib.sha256(
            b"fedward card\n" + self.model_dump_json(exclude={"signature"}).encode()
        ).digest()

    def _signer(self) -> str | None:
        try:
            return signatures.signer(bytes.fromhex(self.signature), self._digest())
        except ValueError:
            return None


class SiteCard(_Card):
    """What a site gives the coordinator, to be admitted and named in plans."""

    WHAT = "a card that `fedward site card` wrote"

    party: Member


class Consortium(_Card):
    """What the coordinator gives a site, so that it can find and recognise the gateway."""

    WHAT = "the consortium.json that `fedward coordinator init` wrote"

    gateway: Endpoint


class DealerCard(_Card):
    """A dealer that another organisation than the coordinator runs."""

    WHAT = "the dealer.json that `fedward dealer init` wrote"

    party: DealerParty
    certificate: None = None  # type: ignore[assignment]
    """It needs none: sites and the dealer prove their keys to each other."""


def fingerprint_of(party: Party) -> str:
    """What two people read to each other to confirm a party's keys."""
    return spelled(hashlib.sha256(f"{party.address} {party.public_key}".encode()).hexdigest())


def spelled(digest: str) -> str:
    """A digest's first 160 bits, in groups that are easy to read out."""
    return "-".join(digest[start : start + 5] for start in range(0, 40, 5))
