"""The key holder's half: a group's secret key, encryption and decryption."""

import hashlib
from typing import Self

import numpy as np
from numpy.typing import NDArray
from tenseal import sealapi

from fedward_core.errors import IntegrityError, RangeError
from fedward_core.he import wire
from fedward_core.he.packing import Width, magnitude, pack, unpack
from fedward_core.he.seal import Bridge, context

_KEY_FORMAT = b"FWHK\x01\x00"


class SecretKey:
    """The key that the sites of one group share.

    >>> key = SecretKey.generate()
    >>> key.decrypt(key.encrypt(np.array([3, -4, 5]), Width.NARROW, bound=10)).tolist()
    [3, -4, 5]
    """

    def __init__(self, key: sealapi.SecretKey) -> None:
        with Bridge() as bridge:
            self._serial_form = bytes(bridge.save(key))
        self._id = _key_id(self._serial_form)
        self._encryptor = sealapi.Encryptor(context(), key)
        self._decryptor = sealapi.Decryptor(context(), key)

    @classmethod
    def generate(cls) -> Self:
        """A fresh key from the operating system's randomness."""
        return cls(sealapi.KeyGenerator(context()).secret_key())

    def to_bytes(self) -> bytes:
        """The secret itself: seal it before it travels, and store it for its owner alone."""
        return _KEY_FORMAT + self._id + self._serial_form

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        """The key that `to_bytes` stored."""
        start = len(_KEY_FORMAT) + wire.KEY_ID_BYTES
        serial_form = stored[start:]
        if stored[:start] != _KEY_FORMAT + _key_id(serial_form):
            raise IntegrityError(
                "The group key is damaged, or was written by another release of fedward. "
                "Restore it from a backup or from another site of the group."
            )
        with Bridge() as bridge:
            return cls(bridge.load(sealapi.SecretKey(), serial_form))

    def encrypt(self, values: NDArray[np.integer], width: Width, *, bound: int) -> bytes:
        """An upload. `bound` travels in the clear, so it must not depend on the values."""
        if not 0 <= bound <= width.limit:
            raise RangeError(
                f"The bound {bound:,} is outside 0 to {width.limit:,}, the range of {width.name} values. "
                "Quantise more coarsely."
            )
        if magnitude(values) > bound:
            raise RangeError(f"A value to encrypt exceeds its declared bound of {bound:,}. Clip it first.")
        header = wire.Header(wire.Kind.UPLOAD, width, self._id, len(values), bound)
        with Bridge() as bridge:
            plaintexts = (bridge.to_plaintext(pack(values[span], width)) for span in width.spans(len(values)))
            ciphertexts = map(self._encryptor.encrypt_symmetric, plaintexts)
            return wire.write(header, map(bridge.from_ciphertext, ciphertexts))

    def decrypt(self, ciphertext: bytes) -> NDArray[np.int64]:
        """The values of a sum, or of one upload."""
        header, blocks = wire.read(ciphertext)
        if header.key_id != self._id:
            raise IntegrityError(
                f"The ciphertext is under key {header.key_id.hex()}, not {self._id.hex()}. "
                "Use the key of the study and group that it belongs to."
            )
        values = np.empty(header.length, np.int64)
        plaintext = sealapi.Plaintext()
        with Bridge() as bridge:
            for span, block in zip(header.width.spans(header.length), blocks, strict=True):
                self._decryptor.decrypt(bridge.to_ciphertext(block), plaintext)
                unpack(bridge.from_plaintext(plaintext), header.width, values[span])
        return values


def _key_id(serial_form: bytes) -> bytes:
    # The key's polynomial alone, which does not change with the SEAL release that serialised it.
    polynomial = serial_form[-wire.POLYNOMIAL_BYTES :]
    return hashlib.sha256(b"fedward group key id" + polynomial).digest()[: wire.KEY_ID_BYTES]
