import os

import pytest
from eth_keys import KeyAPI
from eth_keys.backends import NativeECCBackend
from eth_keys.constants import SECPK1_N

from fedward_core import signatures

KEYS = KeyAPI(NativeECCBackend)
KEY, DIGEST = bytes(range(1, 33)), bytes(range(32))
SIGNATURE = signatures.sign(KEY, DIGEST)
R, S, RECOVERY_ID = SIGNATURE[:32], SIGNATURE[32:64], SIGNATURE[64:]


def test_signatures_and_addresses_are_those_of_eth_keys():
    for key in [(1).to_bytes(32), (SECPK1_N - 1).to_bytes(32), *(os.urandom(32) for _ in range(20))]:
        theirs, digest = KEYS.PrivateKey(key), os.urandom(32)
        signature = signatures.sign(key, digest)
        assert signature == KEYS.ecdsa_sign(digest, theirs).to_bytes()
        assert signatures.signer(signature, digest) == signatures.address_of(key)
        assert signatures.address_of(key) == theirs.public_key.to_address()


def test_signature_on_another_hash_names_another_signer():
    assert signatures.signer(SIGNATURE, bytes(32)) not in (None, signatures.address_of(KEY))


@pytest.mark.parametrize(
    "malformed",
    [
        b"",
        R + S,
        SIGNATURE + b"\0",
        bytes(32) + S + RECOVERY_ID,
        R + bytes(32) + RECOVERY_ID,
        SECPK1_N.to_bytes(32) + S + RECOVERY_ID,
        R + SECPK1_N.to_bytes(32) + RECOVERY_ID,
        (5).to_bytes(32) + S + RECOVERY_ID,  # No point of the curve has this x.
        *(R + S + bytes([recovery_id]) for recovery_id in (2, 3, 4, 5, 27, 28, 255)),
    ],
)
def test_malformed_signature_has_no_signer(malformed):
    assert signatures.signer(malformed, DIGEST) is None
