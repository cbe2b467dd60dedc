"""A party's secret keys: one signs ledger records, the other seals messages to another party."""

import json
import secrets
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Self

from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey

from fedward_core import signatures
from fedward_core.errors import IntegrityError
from fedward_core.files import write_atomically

FORMAT = 1
_STATEMENT = b"\x19fedward statement\n"  # No transaction starts like this.


@dataclass(frozen=True)
class Identity:
    """A secp256k1 signing key and an X25519 sealing key."""

    signing_key: bytes = field(repr=False)
    sealing_key: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> Self:
        return cls(secrets.token_bytes(32), bytes(PrivateKey.generate()))

    @classmethod
    def load(cls, path: Path) -> Self:
        saved = json.loads(path.read_bytes())
        return cls(bytes.fromhex(saved["signing_key"]), bytes.fromhex(saved["sealing_key"]))

    def save(self, path: Path) -> None:
        keys = {"signing_key": self.signing_key.hex(), "sealing_key": self.sealing_key.hex()}
        write_atomically(path, json.dumps({"format": FORMAT, **keys}))

    @cached_property
    def address(self) -> str:
        """The ledger address, in lower case."""
        return signatures.address_of(self.signing_key)

    @cached_property
    def public_key(self) -> str:
        """The public half of the sealing key, in hex."""
        return bytes(PrivateKey(self.sealing_key).public_key).hex()

    def sign(self, statement: bytes) -> bytes:
        """A signature that `signer_of` traces to this identity's address."""
        return signatures.sign(self.signing_key, sha256(_STATEMENT + statement).digest())

    def seal(self, content: bytes, *, to: str) -> bytes:
        """Encrypt so that only the holder of the public key `to` can read it, and knows who wrote it."""
        return bytes(self._box(to).encrypt(content))

    def unseal(self, sealed: bytes, *, sender: str) -> bytes:
        try:
            return self._box(sender).decrypt(sealed)
        except CryptoError:
            raise IntegrityError(
                f"A sealed message was altered, or is not from the key {sender[:16]} in the plan."
            ) from None

    def _box(self, peer: str) -> Box:
        return Box(PrivateKey(self.sealing_key), PublicKey(bytes.fromhex(peer)))


def signer_of(statement: bytes, signature: bytes) -> str | None:
    """The address whose key made `signature` for `statement`. Any other signature gives another address or None."""
    return signatures.signer(signature, sha256(_STATEMENT + statement).digest())
