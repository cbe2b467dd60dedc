"""ReLU on additive shares modulo 2^32: exact for every value and any number of parties, in six rounds.

The parties open c = x + r for a dealt r, whose bits they hold as XOR shares. The sign of x = c - r is then
the XOR of the two top bits and the borrow from those below. Bits are sliced: one word holds the same bit of
32 values, so each numpy operation is thousands of gates.
"""

import numpy as np

from fedward_core.mpc.party import Party
from fedward_core.mpc.randomness import Supply

BITS = 32
DIGITS = BITS // 2
MERGES = DIGITS - 1
_LANES = np.arange(BITS, dtype=np.uint32)[:, None]


def relu(party: Party, x: np.ndarray) -> np.ndarray:
    words = -(-x.size // BITS)
    masked = party.mask((BITS, words))
    masked.ravel()[: x.size] += x.ravel()
    opened = party.open(masked)
    negative = _sign(party, opened)

    # The sign is opened under a dealt random bit, the flip. x survives where flip differs from that.
    flipped = party.open(negative ^ party.mask((words,)), np.bitwise_xor)
    flip, flip_times_mask = party.dealt((2, BITS, words))
    flip *= opened
    flip -= flip_times_mask
    flip_times_x = flip.ravel()[: x.size].reshape(x.shape)
    return _choose(_unslice(flipped).ravel()[: x.size].reshape(x.shape), flip_times_x, x - flip_times_x)


def deal_relu(supply: Supply, size: int) -> None:
    words = -(-size // BITS)
    mask = supply.mask((BITS, words))
    planes = _slice(mask)
    supply.deal(np.concatenate([planes, planes[1::2] & planes[::2]]), np.bitwise_xor)
    triples = supply.mask((3, MERGES, words), np.bitwise_xor)
    supply.deal(triples[0] & triples[1:], np.bitwise_xor)
    flip = _unslice(supply.mask((words,), np.bitwise_xor))
    supply.deal(np.stack([flip, flip * mask]))


def _sign(party: Party, opened: np.ndarray) -> np.ndarray:
    """XOR shares of the top bit of `opened` - r."""
    words = opened.shape[1]
    bits, both = np.split(party.dealt((BITS + DIGITS, words)), [BITS])
    zeros = _slice(~opened)
    top = bits[-1] ^ ~zeros[-1] if party.owns_model else bits[-1].copy()
    # With both top bits counted as 0, the comparison covers the 31 below.
    bits[-1], both[-1], zeros[-1] = 0, 0, 0xFFFFFFFF

    # For each digit of two bits: is r's greater, and is it equal? The dealt product of r's two bits makes
    # both linear in the shares.
    high, low, high_zero, low_zero = bits[1::2], bits[::2], zeros[1::2], zeros[::2]
    low_decides = both ^ (high_zero & low)
    greater = (high & high_zero) ^ (low_decides & low_zero)
    equal = low_decides ^ (high & low_zero)
    if party.owns_model:
        equal ^= high_zero & low_zero

    # Neighbours merge: the higher decides unless it is equal. Two Beaver triples share their first factor.
    triples, products = party.mask((3, MERGES, words)), party.dealt((2, MERGES, words))
    while (pairs := len(greater) // 2) > 0:
        masks, triples = triples[:, :pairs], triples[:, pairs:]
        product, products = products[:, :pairs], products[:, pairs:]
        factors = party.open(np.stack([equal[1::2], greater[::2], equal[::2]]) ^ masks, np.bitwise_xor)
        second = masks[1:] ^ factors[1:] if party.owns_model else masks[1:]
        product ^= (factors[0] & second) ^ (factors[1:] & masks[0])
        greater, equal = greater[1::2] ^ product[0], product[1]
    return top ^ greater[0]


def _slice(values: np.ndarray) -> np.ndarray:
    """Transpose each column's 32 x 32 bits: bit i of row b becomes bit b of row i."""
    planes = values.copy()
    for span in (16, 8, 4, 2, 1):
        halves = planes.reshape(-1, 2, span * planes.shape[1])
        swap = halves[:, 0] >> span
        swap ^= halves[:, 1]
        swap &= 0xFFFFFFFF // (2**span + 1)
        halves[:, 1] ^= swap
        swap <<= span
        halves[:, 0] ^= swap
    return planes


def _unslice(plane: np.ndarray) -> np.ndarray:
    bits = plane >> _LANES
    bits &= 1
    return bits


def _choose(bit: np.ndarray, if_set: np.ndarray, if_clear: np.ndarray) -> np.ndarray:
    """`np.where`, which is slow on random bits, by arithmetic in the place of `if_set`."""
    if_set -= if_clear
    if_set *= bit
    if_set += if_clear
    return if_set
