"""The secrets that a site shares with each other site of a study, from which its masks come."""

import hmac
import json
from collections.abc import Mapping
from pathlib import Path

from nacl.public import Box, PrivateKey, PublicKey

from fedward_core.errors import StaleError
from fedward_core.files import is_present, write_atomically
from fedward_core.identity import Identity
from fedward_core.pairing import MaskKey
from fedward_core.plan import Plan

_FORMAT = b"FWMK\x01\x00"


class Pairs:
    """Deleting the file at `path` discards every secret, and the site then announces a new key."""

    def __init__(self, path: Path, plan: Plan, site: str, identity: Identity) -> None:
        self._path = path
        self._plan = plan
        self._site = site
        self._identity = identity
        self._own: tuple[bytes, PrivateKey, MaskKey] | None = None
        self._secrets: dict[tuple[str, MaskKey], bytes] = {}

    @property
    def mask_key(self) -> MaskKey:
        """The site's signed public key. The secret half is on the disk before this returns."""
        return self._keys()[1]

    def secrets_with(self, keys: Mapping[str, MaskKey]) -> dict[str, bytes]:
        """A secret for each other site in `keys`, once its signature has been checked against the plan."""
        private, own = self._keys()
        if keys.get(self._site) != own:
            raise StaleError("The coordinator names another mask key for this site than its current one.")
        return {peer: self._secret(private, peer, key) for peer, key in keys.items() if peer != self._site}

    def _secret(self, private: PrivateKey, peer: str, key: MaskKey) -> bytes:
        if (peer, key) not in self._secrets:
            key.verify(self._plan, self._plan.member(peer))
            shared = Box(private, PublicKey(bytes.fromhex(key.public))).shared_key()
            # A member can announce another's key as its own. Without the names, this site would then add and
            # subtract one and the same mask.
            self._secrets[peer, key] = hmac.digest(
                shared, json.dumps(sorted([self._site, peer])).encode(), "sha256"
            )
        return self._secrets[peer, key]

    def _keys(self) -> tuple[PrivateKey, MaskKey]:
        if not is_present(self._path):
            write_atomically(self._path, _FORMAT + bytes(PrivateKey.generate()))
        stored = self._path.read_bytes()
        if self._own is None or self._own[0] != stored:
            private = PrivateKey(stored.removeprefix(_FORMAT))
            self._own = (
                stored,
                private,
                MaskKey.signed(bytes(private.public_key).hex(), self._plan, self._identity),
            )
            self._secrets.clear()
        return self._own[1:]
