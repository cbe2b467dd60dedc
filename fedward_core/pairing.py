"""The keys behind masks. Each site makes an X25519 key for one study, and signs it with its key in the plan."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Self

from nacl.bindings import crypto_scalarmult
from nacl.exceptions import CryptoError
from pydantic import Field

from fedward_core.errors import IntegrityError
from fedward_core.identity import Identity, signer_of
from fedward_core.plan import Member, Plan
from fedward_core.schema import Schema
from fedward_core.settings import Hex32


class MaskKey(Schema):
    """The public half. The coordinator passes it on, and cannot put one of its own in its place."""

    public: Hex32
    signature: Annotated[str, Field(pattern="^[0-9a-f]{130}$")]

    @classmethod
    def signed(cls, public: str, plan: Plan, identity: Identity) -> Self:
        return cls(public=public, signature=identity.sign(_statement(plan, public)).hex())

    def verify(self, plan: Plan, owner: Member) -> None:
        if signer_of(_statement(plan, self.public), bytes.fromhex(self.signature)) != owner.address:
            raise IntegrityError(f"The mask key given for {owner.name} is not signed by it for this study.")
        try:
            crypto_scalarmult(bytes(32), bytes.fromhex(self.public))  # It refuses points of small order.
        except CryptoError:
            raise IntegrityError(f"The mask key of {owner.name} is not a usable key.") from None


def pairing_of(plan: Plan, keys: Mapping[str, MaskKey]) -> str:
    """A digest of the plan, the sites of one masked sum and their keys."""
    publics = sorted((site, key.public) for site, key in keys.items())
    return hashlib.sha256(json.dumps([plan.digest, publics]).encode()).hexdigest()


def _statement(plan: Plan, public: str) -> bytes:
    return f"mask key {plan.study_id} {public}".encode()
