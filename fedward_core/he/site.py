"""The key holder's half: a group's secret key, encryption and decryption."""

import hashlib
from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import NDArray
from tenseal import sealapi

from fedward_core.errors import IntegrityError, RangeError
from fedward_core.he import wire
from fedward_core.he.memory import ciphertext_words, plaintext_words
from fedward_core.he.packing import DEGREE, Width, magnitude, unpack
from fedward_core.he.residues import add_into, encoded
from fedward_core.he.seal import context, expanded, seeded_block

_KEY_FORMAT = b"FWHK\x01\x00"


class SecretKey:
    """The key that the sites of one group share.

    >>> key = SecretKey.generate()
    >>> key.decrypt(key.encrypt(np.array([3, -4, 5]), Width.NARROW, bound=10)).tolist()
    [3, -4, 5]
    """

    def __init__(self, key: sealapi.SecretKey) -> None:
        self._polynomial = plaintext_words(key.data()).tobytes()
        self._id = _key_id(self._polynomial)
        self._encryptor = sealapi.Encryptor(context(), key)
        self._decryptor = sealapi.Decryptor(context(), key)

    @classmethod
    def generate(cls) -> Self:
        """A fresh key from the operating system's randomness."""
        return cls(sealapi.KeyGenerator(context()).secret_key())

    def to_bytes(self) -> bytes:
        """The secret itself: seal it before it travels, and store it for its owner alone."""
        return _KEY_FORMAT + self._id + self._polynomial

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        """The key that `to_bytes` stored."""
        start = len(_KEY_FORMAT) + wire.KEY_ID_BYTES
        polynomial = stored[start:]
        if stored[:start] != _KEY_FORMAT + _key_id(polynomial):
            raise IntegrityError(
                "The group key is damaged, or was written by another release of fedward. "
                "Restore it from a backup or from another site of the group."
            )
        # SEAL makes a key of the right shape only by generating one.
        key = sealapi.KeyGenerator(context()).secret_key()
        plaintext_words(key.data())[:] = np.frombuffer(polynomial, wire.WORD)
        return cls(key)

    def encrypt(
        self,
        values: NDArray[np.integer],
        width: Width,
        *,
        bound: int,
        masks: Iterator[NDArray[np.uint64]] | None = None,
    ) -> bytes:
        """An upload, with the next of `masks` added to the body of each of its ciphertexts.

        `bound` travels in the clear, so it must not depend on the values.
        """
        if not 0 <= bound <= width.limit:
            raise RangeError(
                f"The bound {bound:,} is outside 0 to {width.limit:,}, the range of {width.name} values. "
                "Quantise more coarsely."
            )
        if magnitude(values) > bound:
            raise RangeError(f"A value to encrypt exceeds its declared bound of {bound:,}. Clip it first.")
        header = wire.Header(wire.Kind.UPLOAD, width, self._id, len(values), bound)
        blocks = (self._encrypt_block(values[span], width, masks) for span in width.spans(len(values)))
        return wire.write(header, blocks)

    def decrypt(self, ciphertext: wire.Bytes) -> NDArray[np.int64]:
        """The values of a sum, or of one upload."""
        header, blocks = wire.read(ciphertext)
        if header.key_id != self._id:
            raise IntegrityError(
                f"The ciphertext is under key {header.key_id.hex()}, not {self._id.hex()}. "
                "Use the key of the study and group that it belongs to."
            )
        if header.kind is wire.Kind.UPLOAD:
            blocks = expanded(blocks)
        values = np.empty(header.length, np.int64)
        encrypted, plaintext = sealapi.Ciphertext(), sealapi.Plaintext(DEGREE)
        encrypted.resize(context(), 2)
        body, mask = ciphertext_words(encrypted)
        for span, block in zip(header.width.spans(header.length), blocks, strict=True):
            body[: len(block.body)], mask[:] = block
            self._decryptor.decrypt(encrypted, plaintext)
            plaintext.resize(DEGREE)  # Decryption drops trailing zeros.
            unpack(plaintext_words(plaintext).view(np.int64), header.width, values[span])
        return values

    def _encrypt_block(
        self, values: NDArray[np.integer], width: Width, masks: Iterator[NDArray[np.uint64]] | None
    ) -> wire.Block:
        """Adding the encoding to an encryption of zero is what SEAL does too, with a division that q makes needless."""
        block = seeded_block(self._encryptor.encrypt_zero_symmetric())
        add_into(block.body, encoded(values, width))
        if masks is not None:
            add_into(block.body, next(masks))
        return block


def _key_id(polynomial: bytes) -> bytes:
    return hashlib.sha256(b"fedward group key id" + polynomial).digest()[: wire.KEY_ID_BYTES]
