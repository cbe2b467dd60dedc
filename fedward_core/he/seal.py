"""SEAL's parameters, and the bridge between its objects and our buffers.

The bindings move data only by file path or one integer at a time. So we write and read SEAL's serial
forms through an anonymous file in memory: no key or plaintext reaches a file system.
"""

import os
import struct
from functools import cache
from typing import Any, Self

import numpy as np
import zstandard
from numpy.typing import NDArray
from tenseal import sealapi

from fedward_core.he.packing import CIPHER_MODULUS, DEGREE, PLAIN_MODULUS
from fedward_core.he.wire import POLYNOMIAL_BYTES, SEED_BYTES, WORD_BYTES, Block

# Magic, header size, major and minor version, compression, reserved, and size with this header.
_FRAME = struct.Struct("<HBBBBHQ")
# Parameter id, coefficient count, scale.
_PLAINTEXT = struct.Struct("<32sQd")
# Parameter id, NTT form, polynomials, degree, primes, scale, correction factor.
_CIPHERTEXT = struct.Struct("<4Q?QQQdQ")
# An array is a frame, a count and the words.
_ARRAY_PREFIX_BYTES = _FRAME.size + WORD_BYTES
_BLAKE2XB = b"\x01"
_LARGEST_FORM_BYTES = 3 * POLYNOMIAL_BYTES
_ZEROS = memoryview(bytes(POLYNOMIAL_BYTES))


@cache
def context() -> sealapi.SEALContext:
    """The one parameter set. SEAL refuses to work with it unless it meets its 128-bit standard."""
    parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.BFV)
    parameters.set_poly_modulus_degree(DEGREE)
    parameters.set_coeff_modulus([sealapi.Modulus(CIPHER_MODULUS)])
    parameters.set_plain_modulus(sealapi.Modulus(PLAIN_MODULUS))
    return sealapi.SEALContext(parameters, False, sealapi.SEC_LEVEL_TYPE.TC128)


class Bridge:
    """Carries objects into and out of SEAL. Each operation opens its own, so threads share nothing."""

    def __enter__(self) -> Self:
        self._file = os.memfd_create("fedward-seal")
        self._path = f"/proc/self/fd/{self._file}"
        self._decompressor = zstandard.ZstdDecompressor()
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._file)

    def load(self, target: Any, *parts: bytes | memoryview) -> Any:
        """Fill a SEAL object from the parts of its uncompressed form. SEAL validates it."""
        os.pwritev(self._file, [_frame(sum(map(len, parts))), *parts], 0)
        target.load(context(), self._path)
        return target

    def save(self, source: Any) -> memoryview:
        """A SEAL object's uncompressed form. The bindings cannot be told not to compress."""
        source.save(self._path)
        compressed = os.pread(self._file, _LARGEST_FORM_BYTES, _FRAME.size)
        return memoryview(self._decompressor.decompress(compressed, _LARGEST_FORM_BYTES))

    def to_plaintext(self, coefficients: NDArray[np.int64]) -> sealapi.Plaintext:
        """The polynomial with these coefficients, each below the plain modulus."""
        count = len(coefficients)
        fields = _PLAINTEXT.pack(b"", count, 1.0)
        return self.load(sealapi.Plaintext(), fields, _array_prefix(count), coefficients.data.cast("B"))

    def from_plaintext(self, plaintext: sealapi.Plaintext) -> NDArray[np.int64]:
        """All coefficients, with the trailing zeros that decryption drops."""
        plaintext.resize(DEGREE)
        return np.frombuffer(self.save(plaintext)[-POLYNOMIAL_BYTES:], "<i8")

    def to_ciphertext(self, block: Block) -> sealapi.Ciphertext:
        """A block of either kind. Places that its body leaves off decrypt to nothing of meaning."""
        body = block.body, _ZEROS[len(block.body) :]
        if len(block.mask) == SEED_BYTES:
            parts = _array_prefix(DEGREE), *body, _frame(len(_BLAKE2XB) + SEED_BYTES) + _BLAKE2XB, block.mask
        else:
            parts = _array_prefix(2 * DEGREE), *body, b"", block.mask
        return self.load(sealapi.Ciphertext(), _ciphertext_fields(), *parts)

    def from_ciphertext(self, ciphertext: Any) -> Block:
        """The block of a `Ciphertext`, or of the seeded form that symmetric encryption returns."""
        words = self.save(ciphertext)[_CIPHERTEXT.size + _ARRAY_PREFIX_BYTES :]
        mask_bytes = POLYNOMIAL_BYTES if isinstance(ciphertext, sealapi.Ciphertext) else SEED_BYTES
        return Block(words[:POLYNOMIAL_BYTES], words[-mask_bytes:])


def _frame(size: int) -> bytes:
    # The version is fixed, since it decides how SEAL expands a stored seed.
    return _FRAME.pack(0xA15E, _FRAME.size, 4, 3, 0, 0, _FRAME.size + size)


def _array_prefix(count: int) -> bytes:
    return _frame(WORD_BYTES * (1 + count)) + count.to_bytes(WORD_BYTES, "little")


@cache
def _ciphertext_fields() -> bytes:
    return _CIPHERTEXT.pack(*context().first_parms_id(), False, 2, DEGREE, 1, 1.0, 1)
