"""Arithmetic on coefficients modulo the cipher modulus, and pseudorandom ones."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedward_core.he.packing import CIPHER_MODULUS, STEP, Width, pack

MODULUS = np.uint64(CIPHER_MODULUS)
_SPARE_BITS = np.uint64(64 - CIPHER_MODULUS.bit_length())


def add_into(total: NDArray[np.uint64], addend: NDArray[np.uint64]) -> None:
    """Add coefficient by coefficient. `addend` may hold the modulus itself."""
    total += addend
    # Below the modulus the unsigned difference wraps to a huge number, so the minimum is the residue.
    np.minimum(total, total - MODULUS, out=total)


def encoded(values: NDArray[np.integer], width: Width) -> NDArray[np.uint64]:
    """What BFV adds to a ciphertext's body for one block of values: their packing, times `STEP`."""
    scaled = pack(values, width)
    scaled *= STEP
    scaled += (scaled >> 63) & CIPHER_MODULUS
    return scaled.view(np.uint64)


class KeyStream:
    """AES-256 in counter mode. The same key gives the same values."""

    def __init__(self, key: bytes) -> None:
        self._stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def read(self, count: int) -> bytes:
        return self._stream.update(bytes(count))

    def residues(self, count: int) -> NDArray[np.uint64]:
        """Exactly uniform: the few draws past the modulus are drawn again."""
        words = np.frombuffer(self.read(8 * count), "<u8") >> _SPARE_BITS
        (too_large,) = (words >= MODULUS).nonzero()
        if len(too_large):
            words[too_large] = self.residues(len(too_large))
        return words
