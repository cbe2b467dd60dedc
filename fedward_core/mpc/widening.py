"""Moving shares between 32 and 64 bits.

Between layers a value is shared by addition modulo 2^32. To be multiplied it is widened to 64 bits, and
afterwards each party keeps 32 bits from the middle of its own share. That truncation cannot wrap, because
what is cut from the top is a multiple of 2^32. It only loses the carries from below, which is at most half a
unit for each share once it is centred.
"""

import numpy as np

from fedward_core.mpc.fixed_point import LIMIT
from fedward_core.mpc.party import Shareholder
from fedward_core.mpc.randomness import Supply


def widen(party: Shareholder, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shares of the same values modulo 2^64, as `low + 2^32 high`. Exact within ±LIMIT, in one round.

    The parties open c = x + LIMIT - r. Since x + LIMIT < 2^31, c + r wraps exactly if either has its top bit
    set, and the dealer has shared the correction for both cases of c.
    """
    mask = party.mask(x.shape)
    opened = party.open(x - mask)
    opened += LIMIT
    high, change_if_set = party.dealt((2, *x.shape))
    change_if_set *= opened >> 31
    high += change_if_set
    if not party.owns_model:
        return mask, high
    low = np.add(mask, opened, dtype=np.uint64)
    low -= LIMIT
    return low, high


def deal_widen(supply: Supply, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Deal for `widen`, and return each party's mask."""
    masks = supply.masks(shape)
    total = masks[0].copy()
    corrections = np.zeros((2, *shape), np.uint32)
    for mask in masks[1:]:
        total += mask
        corrections[0] -= total < mask
    total >>= 31
    corrections[0] -= total
    np.subtract(total, 1, out=corrections[1])
    supply.deal(corrections)
    return masks


def join(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """`low + 2^32 high`."""
    wide = np.left_shift(high, 32, dtype=np.uint64)
    wide += low
    return wide


def truncate(wide: np.ndarray, bits: int) -> np.ndarray:
    """Drop the lowest `bits` of a 64-bit share, at most 32, and keep the next 32."""
    return np.right_shift(wide, bits, out=np.empty(wide.shape, np.uint32), casting="unsafe")


def centring(bits: int, shares: int) -> int:
    """What one party adds before truncation, since each share rounds down by half a unit on average."""
    return shares << (bits - 1)
