"""Masks that hide each site's upload, even from a holder of the group key, and cancel in the whole sum.

Each pair of sites expands its secret to a vector that one of them adds and the other subtracts (Bonawitz et al.,
2017). A site's total is its *share*: uniform on its own, while the shares of all the sites add up to zero.

A share as long as a model would cost every site that length for each peer. So among many sites a mask comes from a
share of one polynomial s, as the ring products a·s with public random polynomials a. They cancel because they
are linear in s. With the ciphertext's own fresh error, each is an RLWE sample at BFV's parameters.
"""

import hashlib
import hmac
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fedward_core.he.packing import DEGREE
from fedward_core.he.residues import MODULUS, KeyStream, add_into
from fedward_core.he.seal import RingMultiplier

_FEW_PEERS = 3
"""Up to here, a share for every ciphertext costs less than the ring products."""


@dataclass(frozen=True)
class Mask:
    """One site's mask for one release."""

    site: str
    pair_secrets: Mapping[str, bytes] = field(repr=False)
    """The secret that it shares with each other site of the sum."""
    context: bytes
    """All that the sites must agree on. If they differ in any of it, their masks do not cancel."""

    def share(self, length: int) -> NDArray[np.uint64]:
        return next(self._shares(length))

    def blocks(self) -> Iterator[NDArray[np.uint64]]:
        """The polynomial to add to the body of each ciphertext in turn. It is valid until the next is taken."""
        return self._shares(DEGREE) if len(self.pair_secrets) <= _FEW_PEERS else self._products()

    def _shares(self, length: int) -> Iterator[NDArray[np.uint64]]:
        label = hashlib.sha256(b"fedward mask " + self.context).digest()
        streams = {
            peer: KeyStream(hmac.digest(secret, label, "sha256"))
            for peer, secret in self.pair_secrets.items()
        }
        while True:
            parts = (
                stream.residues(length) if self.site < peer else MODULUS - stream.residues(length)
                for peer, stream in streams.items()
            )
            total = next(parts) if streams else np.zeros(length, np.uint64)
            for part in parts:
                add_into(total, part)
            yield total

    def _products(self) -> Iterator[NDArray[np.uint64]]:
        multiplier = RingMultiplier(self.share(DEGREE))
        public = KeyStream(hashlib.sha256(b"fedward mask base " + self.context).digest())
        while True:
            yield from multiplier.times(public.residues(2 * DEGREE).reshape(2, DEGREE))


def masked(integers: NDArray[np.integer], mask: Mask) -> NDArray[np.uint64]:
    """For a short vector whose sum may be public, so that it needs no encryption."""
    residues = (integers.astype(np.int64) % int(MODULUS)).view(np.uint64)
    add_into(residues, mask.share(len(residues)))
    return residues


def unmasked_sum(parts: list[NDArray[np.uint64]]) -> NDArray[np.int64]:
    """The signed sum of what all the sites passed to `masked`."""
    total = np.zeros_like(parts[0])
    for part in parts:
        add_into(total, part % MODULUS)
    return np.where(total > MODULUS // 2, total - MODULUS, total).view(np.int64)
