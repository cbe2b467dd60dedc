"""Noticing that a value left its range, and telling the asker alone.

Every layer that can make values larger has its output checked. If its sources were within ±LIMIT, then that
output, with its spare bits, has not wrapped yet. So the first value to leave the range is always seen, and
nothing after it matters. All checks of a batch are settled together at its end, in four rounds:

1. The parties open the top 16 bits of each value under a mask r. If the value is small, then the upper bits
   of r follow from what was opened and from one bit of r. The difference from that, the residue, is linear in
   XOR shares of r. It is zero up to RANGE, never zero from 3 RANGE on, and either in between. The lost carries
   of 16 parties blur both bounds by at most 0.6 RANGE, which stays below LIMIT.
2. Each party hashes its share of an image's residues with GHASH. That is linear too, so they hold shares of a
   digest that is zero if every residue is. Otherwise it is zero by a chance of under 2^-40.
3. They multiply the digest by a secret random matrix of bits, which gives zeros or uniform words. The first
   word is the flag, and the others blind the logits. So the asker learns the logits, or only that the image
   was flagged, and the traffic is the same in both cases.
"""

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedward_core.mpc.fixed_point import RANGE, WEIGHT_BITS
from fedward_core.mpc.messages import ASKER
from fedward_core.mpc.party import Shareholder
from fedward_core.mpc.randomness import Supply

_RANGE_IN_TOP_BITS = {4: RANGE >> 16, 8: RANGE << WEIGHT_BITS >> 48}
"""By the bytes of a word. A 64-bit word is a product that has not been truncated yet."""
_DIGEST_BITS = np.arange(64, dtype=np.uint64)


class Guard:
    """The checks of one batch, at a party or at the dealer."""

    def __init__(self) -> None:
        self._watched: list[tuple[np.ndarray, int]] = []
        """For each check, the top 16 bits of the shares by image, and the range in those units."""

    def watch(self, shares: np.ndarray) -> None:
        """Note values that must be within ±RANGE, or ±RANGE · 2^WEIGHT_BITS if they have 64 bits."""
        pieces = np.ascontiguousarray(shares).reshape(len(shares), -1).view(np.uint16)
        per_word = shares.itemsize // 2
        self._watched.append(
            (pieces[:, per_word - 1 :: per_word].copy(), _RANGE_IN_TOP_BITS[shares.itemsize])
        )

    def reveal(self, party: Shareholder, logits: np.ndarray) -> np.ndarray:
        """At the asker, a row for each image: zero and its logits, or random words if it is flagged."""
        for tops, _ in self._watched:
            tops += party.mask(tops.shape, np.uint16)
            party.announce(tops)
        residues = [_residues(party, party.gather(tops), limit) for tops, limit in self._watched]
        digests = _hash(party.hash_key, np.hstack([np.empty((len(logits), 0), np.uint16), *residues]))
        opened = party.open(digests ^ party.mask(digests.shape, np.uint64), np.bitwise_xor)
        shape = (len(logits), 1 + logits.shape[1])
        matrices = party.mask((*shape, len(_DIGEST_BITS)), np.uint64)
        padded = party.collect(logits + party.mask(logits.shape, np.uint64), at=ASKER)
        # The flag and the pad on the logits. Both turn random unless the digest is zero.
        words = _times(matrices, opened) ^ party.dealt(shape, np.uint64)
        words = party.collect(words, np.bitwise_xor, at=ASKER)
        words[:, 1:] = padded - words[:, 1:]
        return words

    def deal(self, supply: Supply, images: int, classes: int) -> None:
        """Deal for `reveal`. What the dealer watched is its own term of each product, and otherwise zeros."""
        masks = [supply.mask(tops.shape, dtype=np.uint16) - tops for tops, _ in self._watched]
        for mask in masks:
            supply.deal(mask, np.bitwise_xor)
        digest_masks = supply.mask((images,), np.bitwise_xor, np.uint64)
        matrices = supply.mask((images, 1 + classes, len(_DIGEST_BITS)), np.bitwise_xor, np.uint64)
        words = _times(matrices, digest_masks)
        words[:, 1:] ^= supply.mask((images, classes), dtype=np.uint64)
        supply.deal(words, np.bitwise_xor)


def _residues(party: Shareholder, opened: np.ndarray, limit: int) -> np.ndarray:
    """XOR shares of words that are zero for the values within ±`limit`."""
    span = 2 * limit
    opened += limit + party.count // 2  # A value in range is now between 0 and `span`.
    mask = party.dealt(opened.shape, np.uint16)
    # Adding such a value to r carries into the upper bits if it turns r's bit at `span` from 1 to 0.
    residues = opened - span
    residues ^= opened
    residues &= -(mask & span)
    residues ^= mask
    if party.owns_model:
        residues ^= opened
    residues &= 2**16 - 2 * span
    return residues


def _hash(key: bytes, rows: np.ndarray) -> np.ndarray:
    """64 bits of GHASH for each row. GCM's tag is that hash plus a constant, which the tag of zeros removes."""
    gcm = AESGCM(key)
    tags = b"".join(
        gcm.encrypt(bytes(12), b"", row.view(np.uint8).data) for row in (np.zeros_like(rows[0]), *rows)
    )
    words = np.frombuffer(tags, np.uint64)[::2]
    return words[1:] ^ words[0]


def _times(matrices: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Each image's matrix of bits times its digest, modulo 2."""
    bits = digests[:, None, None] >> _DIGEST_BITS & 1
    return np.bitwise_xor.reduce(matrices * bits, axis=-1)
