"""Bringing values of any depth to 8 bits, from one image's own values and the plan's window."""

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.number]

_OUTLIER_SHARE = 0.001
_OUTLIER_GAP = 0.25
"""In shares of the range of the other pixels."""

# Cameras store 12 bits in 16 without saying so. An image that fills from 23% to all of a usual range is shown
# on that range, which keeps its brightness comparable with other images'. Up to a quarter past a range, its
# own top is white. In between, white rises steadily, so that no small change makes an image much darker.
_RANGES = (1, 255, 4095, 65535)
_TOPS = np.log([share * top for top in _RANGES for share in (0.23, 1, 1.25)])
_WHITES = np.log([share * top for top in _RANGES for share in (1, 1, 1.25)])


def stretch(values: Values, black: float, white: float) -> NDArray[np.uint8]:
    """Map `black` to 0 and `white` to 255."""
    scaled = values.astype(np.float32)
    scaled -= np.float32(black)
    scaled *= np.float32(255 / ((white - black) or 1))
    if not np.isfinite(scaled).all():
        raise ValueError("some pixels are not finite numbers")
    return scaled.clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8)


def through_window(values: Values, window: tuple[float, float]) -> NDArray[np.uint8]:
    """Show the values in a window, given as its centre and width."""
    centre, width = window
    return stretch(values, centre - width / 2, centre + width / 2)


def extremes(values: Values) -> tuple[float, float]:
    """The least and greatest value, leaving out a few that lie far from all the rest, such as hot pixels."""
    flat = values.ravel()
    few = min(max(int(_OUTLIER_SHARE * flat.size), 1), (flat.size - 1) // 2)
    parted = np.partition(flat, few)
    lowest = parted[: few + 1].astype(np.float64)
    parted.partition(flat.size - few - 1)
    highest = parted[-few - 1 :].astype(np.float64)
    if not (np.isfinite(lowest).all() and np.isfinite(highest).all()):
        raise ValueError("some pixels are not finite numbers")
    low, high = lowest[-1], highest[0]
    gap = _OUTLIER_GAP * (high - low) or np.inf  # If the rest are all alike, the few are the picture.
    return float(lowest[lowest >= low - gap].min()), float(highest[highest <= high + gap].max())


def to_eight_bits(values: Values, window: tuple[float, float] | None) -> NDArray[np.uint8]:
    """For values whose file does not say what is white. `window` applies to grey images only."""
    if values.dtype == np.uint8:
        return values.astype(np.uint8, copy=False)
    if values.dtype == np.bool_:
        return stretch(values, 0, 1)
    if window and values.ndim == 2:
        return through_window(values, window)
    low, high = extremes(values)
    if high <= 0:
        return stretch(values, low, high)
    usual = max(high, float(np.exp(np.interp(np.log(high), _TOPS, _WHITES))))
    if values.dtype.kind != "f":
        usual = max(usual, 255)
    # Well below zero, values are measurements such as Hounsfield units, which fill no usual range.
    measured = float(np.clip(-low / (0.05 * high), 0, 1))
    return stretch(values, min(low, 0), usual ** (1 - measured) * high**measured)
