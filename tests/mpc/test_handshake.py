from contextlib import suppress
from itertools import product

import numpy as np
import pytest
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedward_core.errors import IntegrityError
from fedward_core.identity import Identity
from fedward_core.mpc import handshake, wire
from fedward_core.mpc.dealer import Dealer
from tests.support.mpc import doubling

HANDSHAKE_BYTES = 106


def opened_with(identities, frames):
    """The routes whose first sealed message opens to someone who holds `identities` and the recording."""
    found = {}
    for (_, frame), reader, sender in product(frames, identities, identities):
        if len(frame) == HANDSHAKE_BYTES:
            with suppress(IntegrityError):
                content = reader.unseal(frame, sender=sender.public_key)
                found.setdefault(content[:32], {}).setdefault(content[32], set()).add(content[-32:])
    keys = [
        HKDF(SHA256(), 32, salt=digest, info=b"fedward mpc").derive(b"".join(parts))
        for digest, senders in found.items()
        for parts in product(*(senders[sender] for sender in sorted(senders)))
    ]
    routes = set()
    for key, (route, frame) in product(keys, frames):
        with suppress(InvalidTag):
            AESGCM(key).decrypt(wire._NONCE.pack(*route, 1), frame, None)
            routes.add(route)
    return routes


@pytest.mark.parametrize("others", [{}, pytest.param({"south": ["south-1"]}, marks=pytest.mark.slow)])
def test_recorded_traffic_stays_closed_to_a_thief_of_every_long_term_key(consortium, monkeypatch, others):
    frames, single_use, send = set(), [], wire.Wire.send

    class Watched(Identity):
        @classmethod
        def generate(cls):
            single_use.append(Identity.generate())
            return single_use[-1]

    monkeypatch.setattr(handshake, "Identity", Watched)
    monkeypatch.setattr(wire.Wire, "send", lambda *call: (frames.add((call[1], bytes(call[2]))), send(*call)))
    consortium.serve("north-1", lambda _: doubling(4))
    consortium.serve("south-1")
    assert np.allclose(*consortium.ask([np.ones((1, 4), "f")], others=others), 2, atol=1e-4)
    recording = list(frames)

    long_term = [consortium.identities[site] for site in ("asker", "north-1", "south-1")]
    assert not opened_with([*long_term, consortium.dealer_identity], recording)
    # The same attack works with the keys that the parties threw away, between sites and with the dealer.
    assert {(0, 1), (wire.DEALER, wire.SITE)} <= opened_with(single_use[:], recording)


def test_a_site_refuses_a_dealer_with_another_key(consortium):
    consortium.dealer.stop()
    consortium.dealer = Dealer(Identity.generate(), lambda: consortium.plan)
    consortium.dealer.start(consortium.port)
    with pytest.raises(IntegrityError, match="not from the key"):
        list(consortium.ask([np.ones((1, 4), "f")]))
