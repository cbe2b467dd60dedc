"""How signed integers sit in the coefficients of BFV plaintexts, and the limits that keep sums exact."""

from collections.abc import Iterator
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from fedward_core.errors import RangeError

DEGREE = 4096
PLAIN_BITS = 47
PLAIN_MODULUS = 1 << PLAIN_BITS
STEP = 8169
# A 60-bit prime. Being 1 modulo the plain modulus, it makes SEAL encode a signed m as exactly STEP * m.
# With any other prime each addend is rounded apart, and the residue of a sum tells of its addends.
CIPHER_MODULUS = STEP * PLAIN_MODULUS + 1

# Each upload's error is 42 fair coins, centred. By Hoeffding's bound, the errors of this many uploads
# reach STEP / 2 in a coefficient, and so change it, with probability below 2^-1100.
MAX_UPLOADS = 1000

_CACHED_VALUES = 1 << 16
_LANE_BITS = 23
_HALF_LANE = 1 << (_LANE_BITS - 1)


class Width(Enum):
    """How many values share a coefficient."""

    WIDE = 1
    NARROW = 2

    @property
    def limit(self) -> int:
        """The largest magnitude that a sum, noise included, may have."""
        return (_HALF_LANE if self is Width.NARROW else PLAIN_MODULUS // 2) - 1

    @property
    def integer_type(self) -> type[np.signedinteger]:
        """The smallest that holds any value or sum."""
        return np.int32 if self is Width.NARROW else np.int64

    def coefficients(self, count: int) -> int:
        """How many coefficients `count` values fill."""
        return -(-count // self.value)

    def blocks(self, count: int) -> int:
        """How many plaintexts `count` values fill."""
        return -(-self.coefficients(count) // DEGREE)

    def spans(self, length: int) -> Iterator[slice]:
        """Cut a vector into the blocks that fit one plaintext each."""
        size = DEGREE * self.value
        return (slice(start, min(start + size, length)) for start in range(0, length, size))


def magnitude(values: NDArray[np.integer]) -> int:
    """The largest absolute value, in Python's integers, where negating the smallest cannot overflow."""
    if values.ndim != 1 or values.dtype.kind not in "iu":
        raise RangeError(
            f"Only a vector of integers can be encoded, not {values.dtype} of shape {values.shape}. "
            "Quantise and flatten it first."
        )
    pieces = np.array_split(values, len(values) // _CACHED_VALUES + 1)  # Each is read from memory only once.
    return max(max(int(piece.max(initial=0)), -int(piece.min(initial=0))) for piece in pieces)


def pack(block: NDArray[np.integer], width: Width) -> NDArray[np.int64]:
    """One block's signed coefficients. If it is narrow, its second half is the high lane."""
    used = width.coefficients(len(block))
    coefficients = np.zeros(DEGREE, np.int64)
    coefficients[: len(block) - used] = block[used:]
    coefficients <<= _LANE_BITS
    # Lanes are added as signed numbers, with no offset, so a sum of packings is the packing of the sum.
    coefficients[:used] += block[:used].astype(np.int64, copy=False)
    return coefficients


def unpack(coefficients: NDArray[np.int64], width: Width, block: NDArray[np.int64]) -> None:
    """Fill `block` with the values that `pack` made into `coefficients`, given modulo the plain modulus."""
    used = width.coefficients(len(block))
    signed = _sign_extend(coefficients[:used], PLAIN_BITS)
    if width is Width.WIDE:
        block[:] = signed
    else:
        block[:used] = _sign_extend(signed, _LANE_BITS)
        block[used:] = (signed[: len(block) - used] + _HALF_LANE) >> _LANE_BITS


def _sign_extend(words: NDArray[np.int64], bits: int) -> NDArray[np.int64]:
    return (words << (64 - bits)) >> (64 - bits)
