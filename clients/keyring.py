"""A group's keys, one per epoch. They are made at a site and travel only sealed to a member's key."""

import base64
import hmac
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgpack
import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from numpy.typing import NDArray

from fedward_core.errors import IntegrityError, PolicyError
from fedward_core.files import is_present, write_atomically
from fedward_core.he.packing import Width
from fedward_core.he.site import SecretKey
from fedward_core.he.wire import Bytes
from fedward_core.identity import Identity
from fedward_core.messages import SealedKeys
from fedward_core.plan import Member

FORMAT = 1


@dataclass(frozen=True)
class GroupKey:
    """A BFV key for updates, and a symmetric key for tags and for the state that travels with a sum."""

    bfv_bytes: bytes = field(repr=False)
    carry_key: bytes = field(repr=False)

    @cached_property
    def bfv(self) -> SecretKey:
        return SecretKey.from_bytes(self.bfv_bytes)

    @property
    def tag_key(self) -> bytes:
        return hmac.digest(self.carry_key, b"fedward tag key", "sha256")

    def encrypt(
        self,
        values: NDArray[np.integer],
        width: Width,
        *,
        bound: int,
        masks: Iterator[NDArray[np.uint64]] | None,
    ) -> bytes:
        return self.bfv.encrypt(values, width, bound=bound, masks=masks)

    def decrypt(self, ciphertext: Bytes) -> NDArray[np.int64]:
        return self.bfv.decrypt(ciphertext)

    def lock(self, carry: bytes, context: bytes) -> bytes:
        """Deterministic, so that the coordinator can see that all sites began from the same state."""
        return AESSIV(self.carry_key).encrypt(carry, [context])

    def unlock(self, locked: bytes, context: bytes) -> bytes:
        try:
            return AESSIV(self.carry_key).decrypt(locked, [context])
        except InvalidTag:
            raise IntegrityError("Its starting state was altered, or locked with another key.") from None


class Keyring:
    """The keys in one file of a site's home. Another process of the site may add to that file."""

    def __init__(self, path: Path, study: str) -> None:
        self._path = path
        self._study = study
        self._opened: dict[GroupKey, GroupKey] = {}

    def __getitem__(self, epoch: int) -> GroupKey:
        keys = self._load()
        if epoch not in keys:
            raise PolicyError(f"The site has not been sent the group key of epoch {epoch}.")
        return self._opened.setdefault(keys[epoch], keys[epoch])  # Setting up SEAL for a key takes time.

    def share(
        self, epoch: int, *, sender: Member, identity: Identity, to: list[Member]
    ) -> dict[str, SealedKeys]:
        """Seal every key to each member, first making this epoch's if the site has none."""
        keys = self._load()
        if epoch not in keys:
            keys[epoch] = GroupKey(SecretKey.generate().to_bytes(), os.urandom(64))
            write_atomically(self._path, self._pack(keys))
        packed = self._pack(keys)
        sealed = {member.name: identity.seal(packed, to=member.public_key) for member in to}
        return {
            name: SealedKeys(sender=sender.name, key_epoch=epoch, sealed=base64.b64encode(box).decode())
            for name, box in sealed.items()
        }

    def accept(self, keys: SealedKeys, *, sender: Member, identity: Identity, is_active: bool) -> None:
        """Take the group's keys from a member. One that has left cannot choose the key that shuts it out."""
        known = self._load()
        offered = self._unpack(identity.unseal(base64.b64decode(keys.sealed), sender=sender.public_key))
        if known | offered != known:
            if not is_active:
                raise IntegrityError(f"New group keys came from {sender.name}, which has left the study.")
            write_atomically(self._path, self._pack(known | offered))

    def _load(self) -> dict[int, GroupKey]:
        return self._unpack(self._path.read_bytes()) if is_present(self._path) else {}

    def _pack(self, keys: dict[int, GroupKey]) -> bytes:
        rows = [(epoch, key.bfv_bytes, key.carry_key) for epoch, key in keys.items()]
        return msgpack.packb((FORMAT, self._study, rows))

    def _unpack(self, packed: bytes) -> dict[int, GroupKey]:
        version, study, rows = msgpack.unpackb(packed)
        if (version, study) != (FORMAT, self._study):
            raise IntegrityError("The group keys belong to another study.")
        return {epoch: GroupKey(bfv, carry) for epoch, bfv, carry in rows}
