"""The two things whose digests go on the ledger: a site's update, and the version that a round's updates sum to."""

import io
import os
from typing import Literal, Self

import msgpack
from pydantic import Field, InstanceOf

from fedward_core.errors import IntegrityError
from fedward_core.schema import Schema

MOST_REFUSED_SUMS = 2
"""A study stops when its sites have refused this many sums."""

_EPOCHS_PER_REFUSAL = 1 << 16
_BIN_32 = b"\xc6"
"""MessagePack's mark for bytes whose length follows in four bytes."""


def key_epoch(*, departures: int, refusals: int) -> int:
    """A group takes a new key when a site leaves, and when it refuses a sum, which may have probed the old one."""
    return departures + refusals * _EPOCHS_PER_REFUSAL


def events_before(epoch: int) -> tuple[int, int]:
    """The numbers of departures and of refusals that `key_epoch` was given."""
    refusals, departures = divmod(epoch, _EPOCHS_PER_REFUSAL)
    return departures, refusals


class RoundTerms(Schema):
    """What all updates of a round must agree on in order to add up."""

    study: str
    group: str
    round: int
    parent: str
    """The digest of the version trained from; the study id in the first round."""
    key_epoch: int
    """Which of the group's keys the round uses. See `key_epoch`."""
    capacity: int
    """An upper bound on the sum of the updates' weights, which fixes the encoding's scale."""
    members: tuple[str, ...] = Field(default=(), exclude_if=lambda members: not members)
    """In a masked round, the sites whose updates make up the sum."""
    pairing: str = Field(default="", exclude_if=lambda pairing: not pairing)
    """In a masked round, a digest of the plan and the members' mask keys."""

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    def without_members(self) -> Self:
        return self.model_copy(update={"members": (), "pairing": ""})


class _Packed(Schema):
    format: Literal[1, 2] = 2
    terms: RoundTerms
    salt: bytes = Field(default_factory=lambda: os.urandom(32), repr=False)
    """Without it, the digest of an unencrypted model would confirm a guess at that model."""
    length: int = Field(ge=1)
    """How many values `payload` holds, not counting its tag."""
    carry: bytes = Field(repr=False)
    """The state that the round began from, locked with the group key, so that one version stands alone."""
    payload: InstanceOf[memoryview] | bytes = Field(repr=False)
    """A BFV ciphertext, or float32 values when encryption is off."""

    def to_bytes(self) -> bytes:
        """A MessagePack map. The payload may be a gigabyte, so it goes past msgpack, which would copy it twice."""
        head = msgpack.packb(self.model_dump(exclude={"payload"}) | {"payload": None})[:-1]
        return b"".join([head, _BIN_32, len(self.payload).to_bytes(4), self.payload])

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """A long payload stays a view of `content`."""
        try:
            return cls.model_validate(_unpacked(content))
        except ValueError, msgpack.UnpackException:
            raise IntegrityError(
                f"These {len(content)} bytes are not a whole {cls.__name__.lower()}."
            ) from None


class Update(_Packed):
    site: str


class Aggregate(_Packed):
    """A model version as the coordinator stores it."""

    contributors: tuple[str, ...]


def _unpacked(content: bytes) -> object:
    reader = msgpack.Unpacker(io.BytesIO(content), max_buffer_size=len(content))
    reader.read_map_header()
    while reader.unpack() != "payload":
        reader.skip()
    mark = reader.tell()
    if not content.startswith(_BIN_32, mark):
        return msgpack.unpackb(content)
    start = mark + 5
    end = start + int.from_bytes(content[mark + 1 : start])
    if end > len(content):
        raise ValueError("The payload is cut short.")
    others = msgpack.unpackb(content[:mark] + msgpack.packb(None) + content[end:])
    return others | {"payload": memoryview(content)[start:end]}
