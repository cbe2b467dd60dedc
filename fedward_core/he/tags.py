"""Tags that let sites check a sum made by a coordinator that lacks the group key.

A site's tag is a secret linear function of its integers, plus a secret pad for that site and release. It travels
inside the ciphertext, so adding ciphertexts adds tags. A sum is right only if its tag is the function of the
summed integers plus the pads of just the listed sites. Any other sum passes with a chance of about 2^-88.
"""

import hashlib
import hmac
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fedward_core.he.packing import Width
from fedward_core.he.residues import KeyStream

PRIME = 2**89 - 1
_LIMB_BITS = 9
LIMBS = 10
"""How many integers hold a tag. Each is under 2^9, which is within the bound of every site's upload."""

# The integers form a matrix X, and the function is u·X·v for secret vectors u and v. X·v is taken in float64, in
# pieces that keep it exact: 23 bits of X, times 16 bits of v, summed over 2^12 columns.
_COLUMNS = 4096
_PIECE_BITS = 23
_SECRET_WORDS = 8
_ROWS_AT_ONCE = 8


class Tagger:
    """The secrets behind one release's tags. Only holders of the group key can derive them."""

    def __init__(self, key: bytes, context: bytes, width: Width) -> None:
        self._key = hmac.digest(key, b"fedward tag " + hashlib.sha256(context).digest(), "sha256")
        self._width = width

    def tag(self, integers: NDArray[np.integer], site: str) -> NDArray[np.int64]:
        """The limbs that `site` appends to its integers."""
        tag = (self._function(integers) + self._pad(site)) % PRIME
        return np.array([(tag >> (_LIMB_BITS * place)) % (1 << _LIMB_BITS) for place in range(LIMBS)])

    def fits(self, integers: NDArray[np.integer], limbs: NDArray[np.integer], sites: Iterable[str]) -> bool:
        """Whether `integers` is the sum of what just these `sites` tagged, given their summed limbs."""
        tag = sum(int(limb) << (_LIMB_BITS * place) for place, limb in enumerate(limbs))
        return (tag - self._function(integers) - sum(map(self._pad, sites))) % PRIME == 0

    def _pad(self, site: str) -> int:
        return int.from_bytes(hmac.digest(self._key, b"pad " + site.encode(), "sha256"))

    def _function(self, integers: NDArray[np.integer]) -> int:
        secrets = KeyStream(hmac.digest(self._key, b"function", "sha256"))
        columns = np.frombuffer(secrets.read(2 * _SECRET_WORDS * _COLUMNS), "<u2").reshape(_COLUMNS, -1)
        words = columns.astype(np.float64)
        if self._width is Width.NARROW:
            rows = _row_products(integers, words)
        else:
            low, high = integers & ((1 << _PIECE_BITS) - 1), integers >> _PIECE_BITS
            rows = _row_products(low, words) + (_row_products(high, words) << _PIECE_BITS)
        factors = secrets.read(16 * len(rows))
        return sum(row * int.from_bytes(factors[16 * n : 16 * n + 16]) for n, row in enumerate(rows))


def _row_products(integers: NDArray[np.integer], words: NDArray[np.float64]) -> NDArray[np.object_]:
    """X·v in Python's integers, where v is given in 16-bit words."""
    batch = np.empty(_ROWS_AT_ONCE * _COLUMNS)
    products = [np.zeros((0, _SECRET_WORDS))]
    for start in range(0, len(integers), len(batch)):
        part = integers[start : start + len(batch)]
        batch[: len(part)] = part
        batch[len(part) :] = 0
        products.append(batch.reshape(-1, _COLUMNS) @ words)
    places = np.array([1 << (16 * word) for word in range(_SECRET_WORDS)], dtype=object)
    return np.concatenate(products).astype(np.int64).astype(object) @ places
