"""How the parties to a connection agree on its key, with forward secrecy.

Long-term keys only vouch for single-use X25519 keys, which are never stored. So recorded traffic stays closed
to someone who later steals every long-term key.
"""

import hashlib
import secrets
from collections.abc import Mapping

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedward_core.errors import IntegrityError, PolicyError
from fedward_core.identity import Identity
from fedward_core.mpc.wire import DEALER, GREETING_SECONDS, Wire
from fedward_core.schema import Schema

KEY_BYTES = 32


def agree(wire: Wire, identity: Identity, me: int, peers: Mapping[int, str], context: Schema) -> bytes:
    """A new key, known only to us and to the holders of the public keys `peers`.

    It also proves that they all saw the same `context`. Each party adds a secret of its own to the key, so a
    recording of an earlier handshake cannot be replayed.
    """
    digest = hashlib.sha256(context.model_dump_json().encode()).digest()

    def exchange(keys: Identity, public_keys: Mapping[int, str], mine: bytes) -> dict[int, bytes]:
        """Seal `mine` to each peer, and unseal what each peer sent."""
        for peer, public_key in public_keys.items():
            wire.send((me, peer), keys.seal(digest + bytes([me, peer]) + mine, to=public_key))
        theirs = {}
        for peer, public_key in public_keys.items():
            content = keys.unseal(_receive(wire, me, peer), sender=public_key)
            if content[:-KEY_BYTES] != digest + bytes([peer, me]):
                raise IntegrityError(
                    "The parties disagree on the study or on who takes part. Check the plan."
                )
            theirs[peer] = content[-KEY_BYTES:]
        return theirs

    single_use = Identity.generate()
    vouched = exchange(identity, peers, bytes.fromhex(single_use.public_key))
    parts = {me: secrets.token_bytes(KEY_BYTES)}
    parts |= exchange(single_use, {peer: key.hex() for peer, key in vouched.items()}, parts[me])
    material = b"".join(parts[position] for position in sorted(parts))
    return HKDF(SHA256(), KEY_BYTES, salt=digest, info=b"fedward mpc").derive(material)


def turn_away(wire: Wire, me: int, peer: int) -> None:
    """Answer `agree` with a refusal, and wait for the peer to read it and hang up."""
    wire.send((me, peer), b"")
    wire.closed.wait(GREETING_SECONDS)


def _receive(wire: Wire, me: int, peer: int) -> bytes:
    if not (sealed := wire.receive((peer, me), GREETING_SECONDS)):
        who = "The dealer" if peer == DEALER else "Another party"
        raise PolicyError(f"{who} does not count this site as a member. Check the plan and the ledger.")
    return sealed
