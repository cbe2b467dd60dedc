"""Smooth functions on shares, as short Fourier series, in one round.

The parties open c = x + r. Then cos k(c - r) and sin k(c - r) are sums of public numbers times cos kr and
sin kr, which the dealer has shared. Only the top 16 bits of c and r are used, so both sides are table look-ups.
All parties must multiply by exactly the same integers, so no table depends on a processor's rounding.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from fedward_core.mpc.party import Shareholder
from fedward_core.mpc.randomness import Supply

TABLE_BITS = 24
"""Coefficients, sines and cosines are scaled by 2^24."""
SERIES_BITS = 2 * TABLE_BITS
"""A series' result is scaled by 2^48."""
ANGLES = 2**16
_CHUNK = 2**12
"""Values dealt for at once. Their shares stay in the processor's cache."""


@dataclass(frozen=True)
class FourierSeries:
    """A function of u, from a weighted least-squares fit that makes its largest error small."""

    period: float
    end: float
    """The largest u that it fits."""
    coefficients: tuple[int, ...]
    """The constant, then those of cos k, then those of sin k, for k = 1, 2, ..."""

    @cached_property
    def table(self) -> np.ndarray:
        """For each opened angle, the factors of the mask's cosines and sines."""
        a, b = np.split(np.array(self.coefficients[1:]), 2)
        cosines, sines = np.hsplit(waves(len(a)), 2)
        factors = np.hstack([a * cosines + b * sines, a * sines - b * cosines])
        return ((factors + 2 ** (TABLE_BITS - 1)) >> TABLE_BITS).astype(np.int32)


def sum_series(party: Shareholder, series: FourierSeries, angles: np.ndarray) -> np.ndarray:
    """64-bit shares of the series. `angles` are 32-bit shares, in which 2^32 is one period."""
    opened = party.open(angles + party.mask(angles.shape)).ravel() >> 16
    sums = np.empty(angles.size, np.int64)
    for start in range(0, angles.size, _CHUNK):
        factors = series.table.take(opened[start : start + _CHUNK], axis=0).astype(np.int64)
        np.einsum("ij,ij->i", factors, party.dealt(factors.shape, np.int64), out=sums[start : start + _CHUNK])
    if party.owns_model:
        sums += series.coefficients[0] << TABLE_BITS
    return sums.view(np.uint64).reshape(angles.shape)


def deal_series(supply: Supply, series: FourierSeries, shape: tuple[int, ...]) -> None:
    """Deal for `sum_series`."""
    masks = supply.mask(shape).ravel() >> 16
    table = waves(len(series.coefficients) // 2)
    for start in range(0, masks.size, _CHUNK):
        supply.deal(table.take(masks[start : start + _CHUNK], axis=0).astype(np.int64))


@cache
def waves(harmonics: int) -> np.ndarray:
    """For each angle, cos k and then sin k. No cosine is near a tie, so every machine rounds them alike."""
    angles = np.arange(ANGLES)
    cosine = np.rint(np.cos(angles * (2 * np.pi / ANGLES)) * 2**TABLE_BITS).astype(np.int32)
    multiples = angles[:, None] * np.arange(1, harmonics + 1)
    return cosine[np.hstack([multiples, multiples - ANGLES // 4]) % ANGLES]


# fmt: off
GELU_GAP = FourierSeries(period=8, end=4.5, coefficients=(
    1843690, 328825, -3494838, 1022185, 375463, -57093, -18488, -4633435, 1289601, 1250722, -302936,
    -108372, 5913,
))
"""gelu(m) - m at m = 4.5 - u, for u from 0 to 4.5."""
GELU_TANH_GAP = FourierSeries(period=8, end=4.5, coefficients=(
    1844104, 330272, -3495897, 1021024, 376001, -57149, -18441, -4630755, 1291076, 1248561, -303046,
    -107797, 5785,
))
"""The same for GELU's approximation by tanh."""
SILU_GAP = FourierSeries(period=25.6, end=13, coefficients=(
    1087890, -856310, 3169548, -2539026, -4898611, 4661577, -159649, -511304, 45392, -1396197, 1323315,
    -6868840, 5736880, 1363560, -2061153, 211186, 57639,
))
"""silu(m) - m at m = 13 - u, for u from 0 to 13."""
EXPONENTIAL = FourierSeries(period=25.6, end=12, coefficients=(
    149563274, -89868101, -150175259, 88948971, 19148473, -18684433, 112355, 989142, -34423, -251187162,
    117066525, 64496305, -47539899, -3188981, 5294831, -194099, -93407,
))
"""exp(u - 12) - exp(-12), for u from 0 to 12."""
SIGMOID = FourierSeries(period=32, end=24, coefficients=(
    8388608, -7135559, -67567, -1512772, 0, 321585, -204212, -34092, 0, 90788, 137287, 56802, 0, -20531,
    -16290, -3809, 0, -7135559, 0, 1512772, -67992, 321585, 0, 34092, 212243, 90788, 0, -56802, -59663,
    -20531, 0, 3809, 2085,
))
"""sigmoid(u - 12), for u from 0 to 24."""
INVERSE_ROOT = FourierSeries(period=8, end=4, coefficients=(
    22019276, 17203881, -3599570, -6281423, -1461932, 151437, 47778, -17848103, -13986637, -1698554,
    1549287, 429034, 5893,
))
"""1 / sqrt(2 u), for u from 1 to 4."""
INVERSE = FourierSeries(period=8, end=4, coefficients=(
    62614938, 70672628, -5506558, -30111169, -13810272, -847839, 702814, 93024, -68770233, -65696457,
    -18952154, 5807594, 4569868, 641360, -28395,
))
"""1 / u, for u from 1 to 4."""
# fmt: on
