"""The two things whose digests go on the ledger: a site's update, and the version that a round's updates sum to."""

import os
from typing import Literal, Self

import msgpack
from pydantic import Field

from fedward_core.errors import IntegrityError
from fedward_core.schema import Schema


class RoundTerms(Schema):
    """What all updates of a round must agree on in order to add up."""

    study: str
    group: str
    round: int
    parent: str
    """The digest of the version trained from; the study id in the first round."""
    key_epoch: int
    """How many sites have left the group. Each departure brings a new group key."""
    capacity: int
    """An upper bound on the sum of the updates' weights, which fixes the encoding's scale."""


class _Packed(Schema):
    format: Literal[1] = 1
    terms: RoundTerms
    salt: bytes = Field(default_factory=lambda: os.urandom(32), repr=False)
    """Without it, the digest of an unencrypted model would confirm a guess at that model."""
    length: int
    """How many values `payload` holds."""
    carry: bytes = Field(repr=False)
    """The state that the round began from, locked with the group key, so that one version stands alone."""
    payload: bytes = Field(repr=False)
    """A BFV ciphertext, or float32 values when encryption is off."""

    def to_bytes(self) -> bytes:
        return msgpack.packb(self.model_dump())

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            return cls.model_validate(msgpack.unpackb(content))
        except ValueError:
            raise IntegrityError(
                f"These {len(content)} bytes are not a whole {cls.__name__.lower()}."
            ) from None


class Update(_Packed):
    site: str


class Aggregate(_Packed):
    """A model version as the coordinator stores it."""

    contributors: tuple[str, ...]
