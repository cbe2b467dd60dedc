"""Signs and ReLU on additive shares: exact for every value and any number of parties.

The parties open c = x + r for a dealt r, whose bits they hold as XOR shares. The sign of x = c - r is then
the XOR of the two top bits and the borrow from those below. Bits are sliced: one word holds the same bit of
32 or 64 values, so each numpy operation is thousands of gates.
"""

import math

import numpy as np
from numpy.typing import DTypeLike

from fedward_core.mpc.party import Shareholder
from fedward_core.mpc.randomness import Supply


def relu(party: Shareholder, x: np.ndarray) -> np.ndarray:
    """Shares of max(x, 0) modulo 2^32, in six rounds."""
    opened, flipped = _open_flipped_sign(party, x)
    flip, flip_times_mask = party.dealt((2, *opened.shape))
    flip *= opened
    flip -= flip_times_mask
    flip_times_x = _unpad(flip, x.shape)
    # x survives where the flip differs from the flipped sign.
    return _choose(flipped, flip_times_x, x - flip_times_x)


def deal_relu(supply: Supply, size: int) -> None:
    """Deal for `relu` on `size` values."""
    mask, flip = _deal_sign(supply, size, np.uint32)
    supply.deal(np.stack([flip, flip * mask]))


def is_negative(party: Shareholder, x: np.ndarray) -> np.ndarray:
    """Shares of 1 where x < 0, and 0 elsewhere, modulo 2^64 and in seven rounds."""
    opened, flipped = _open_flipped_sign(party, x)
    flip = _unpad(party.dealt(opened.shape, np.uint64), x.shape)
    return _choose(flipped, int(party.owns_model) - flip, flip)


def deal_is_negative(supply: Supply, size: int) -> None:
    """Deal for `is_negative` on `size` values."""
    _, flip = _deal_sign(supply, size, np.uint64)
    supply.deal(flip)


def _open_flipped_sign(party: Shareholder, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The opened x + r, and the sign of x opened under a dealt random bit, the flip."""
    width = 8 * x.itemsize
    masked = party.mask((width, -(-x.size // width)), x.dtype)
    masked.ravel()[: x.size] += x.ravel()
    opened = party.open(masked)
    negative = _sign(party, opened)
    flipped = party.open(negative ^ party.mask(negative.shape, x.dtype), np.bitwise_xor)
    return opened, _unpad(_unslice(flipped), x.shape)


def _deal_sign(supply: Supply, size: int, dtype: DTypeLike) -> tuple[np.ndarray, np.ndarray]:
    """Deal for `_open_flipped_sign`, and return r and the flip."""
    width = 8 * np.dtype(dtype).itemsize
    words = -(-size // width)
    mask = supply.mask((width, words), dtype=dtype)
    planes = _slice(mask)
    supply.deal(np.concatenate([planes, planes[1::2] & planes[::2]]), np.bitwise_xor)
    triples = supply.mask((3, width // 2 - 1, words), np.bitwise_xor, dtype)
    supply.deal(triples[0] & triples[1:], np.bitwise_xor)
    return mask, _unslice(supply.mask((words,), np.bitwise_xor, dtype))


def _sign(party: Shareholder, opened: np.ndarray) -> np.ndarray:
    """XOR shares of the top bit of `opened` - r."""
    width, words = opened.shape
    digits = width // 2
    bits, both = np.split(party.dealt((width + digits, words), opened.dtype), [width])
    zeros = _slice(~opened)
    top = bits[-1] ^ ~zeros[-1] if party.owns_model else bits[-1].copy()
    # With both top bits counted as 0, the comparison covers those below.
    bits[-1] = both[-1] = 0
    zeros[-1] = 2**width - 1

    # For each digit of two bits: is r's greater, and is it equal? The dealt product of r's two bits makes
    # both linear in the shares.
    high, low = bits[1::2], bits[::2]
    high_zero, low_zero = zeros[1::2], zeros[::2]
    low_decides = both ^ (high_zero & low)
    greater = (high & high_zero) ^ (low_decides & low_zero)
    equal = low_decides ^ (high & low_zero)
    if party.owns_model:
        equal ^= high_zero & low_zero

    # Neighbours merge: the higher decides unless it is equal. Two Beaver triples share their first factor.
    triples = party.mask((3, digits - 1, words), opened.dtype)
    products = party.dealt((2, digits - 1, words), opened.dtype)
    while (pairs := len(greater) // 2) > 0:
        masks, triples = triples[:, :pairs], triples[:, pairs:]
        product, products = products[:, :pairs], products[:, pairs:]
        factors = np.stack([equal[1::2], greater[::2], equal[::2]])
        factors ^= masks
        factors = party.open(factors, np.bitwise_xor)
        product ^= factors[1:] & masks[0]
        if party.owns_model:
            masks[1:] ^= factors[1:]
        masks[1:] &= factors[0]
        product ^= masks[1:]
        greater = greater[1::2] ^ product[0]
        equal = product[1]
    return top ^ greater[0]


def _slice(values: np.ndarray) -> np.ndarray:
    """Transpose each column's square of bits: bit i of row b becomes bit b of row i."""
    planes = values.copy()
    span = len(planes)
    while span := span // 2:
        halves = planes.reshape(-1, 2, span * planes.shape[1])
        swap = halves[:, 0] >> span
        swap ^= halves[:, 1]
        swap &= (2 ** len(planes) - 1) // (2**span + 1)
        halves[:, 1] ^= swap
        swap <<= span
        halves[:, 0] ^= swap
    return planes


def _unslice(plane: np.ndarray) -> np.ndarray:
    """A row for each bit of the words."""
    bits = plane >> np.arange(8 * plane.itemsize, dtype=plane.dtype)[:, None]
    bits &= 1
    return bits


def _unpad(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return values.ravel()[: math.prod(shape)].reshape(shape)


def _choose(bit: np.ndarray, if_set: np.ndarray, if_clear: np.ndarray) -> np.ndarray:
    """`np.where`, which is slow on random bits, by arithmetic in the place of `if_set`."""
    if_set -= if_clear
    if_set *= bit
    if_set += if_clear
    return if_set
