"""ECDSA on secp256k1 in Ethereum's form, r ‖ s ‖ recovery id, so that a signature names its signer.

libsecp256k1 does the work, through libwally. Its signatures are deterministic (RFC 6979) and have a low s.
"""

import wallycore
from eth_hash.auto import keccak

_LENGTH = 65
_HEADER = 31
"""libwally puts the recovery id first, and adds this to it."""


def sign(key: bytes, digest: bytes) -> bytes:
    """Sign a hash of 32 bytes."""
    signature = wallycore.ec_sig_from_bytes(
        key, digest, wallycore.EC_FLAG_ECDSA | wallycore.EC_FLAG_RECOVERABLE
    )
    return bytes([*signature[1:], signature[0] - _HEADER])


def signer(signature: bytes, digest: bytes) -> str | None:
    """The address that signed a hash. A signature on anything else gives another address, or None."""
    if len(signature) != _LENGTH or signature[-1] > 3:
        return None
    try:
        return _address(
            wallycore.ec_sig_to_public_key(digest, bytes([signature[-1] + _HEADER, *signature[:-1]]))
        )
    except ValueError:
        return None


def address_of(key: bytes) -> str:
    """The ledger address of a secret key, in lower case."""
    return _address(wallycore.ec_public_key_from_private_key(key))


def _address(public_key: bytes) -> str:
    return "0x" + keccak(wallycore.ec_public_key_decompress(public_key)[1:])[-20:].hex()
