"""The public ranges and scales of encrypted inference, which are the same for every model.

A value between layers is a signed 32-bit integer: a real number times a scale. Most scales are the owner's
secret. Those below belong to the layers that need to know what a number really is.
"""

import math

RANGE = 2**28
"""An image is flagged if a value grows beyond about this."""
LIMIT = 2**30
"""In an image that is not flagged, every value is strictly within ±LIMIT. `guard.py` explains the gap."""
WEIGHT_BITS = 24
"""A product is summed in 64 bits and then drops this many, which leaves 8 spare bits above the 32 it keeps."""

INPUT_SCALE = 2**20
OUTPUT_SCALE = 2**40
"""The logits keep all 64 bits."""
CURVE_SCALE = 2**16
"""Of what enters GELU, SiLU, sigmoid, softmax and clipping, so these may reach ±4,096."""
GATE_SCALE = 2**WEIGHT_BITS
"""Of values between 0 and 1. Multiplying by one leaves the other factor's scale as it was."""
HARD_SIGMOID_SCALE = 2**19 / 6
"""Of what enters a hard sigmoid, so that dividing by 6 is a whole factor."""
MIN_SPREAD = 2**7
"""A vector whose integers are smaller than this is mostly rounding, so normalising it flags the image."""

MAX_PIXEL = 4.0
MAX_FEATURE = 64.0
MAX_FEATURE_RMS = 8.0


def unit_length_bits(entries: int) -> int:
    """A vector divided by its length is scaled by 2 to this power, which gives a typical entry 17 bits."""
    return 17 + math.ceil(math.log2(entries) / 2)


def factor_range(terms: int) -> int:
    """The range to check factors against, so that a sum of `terms` of their products stays below 2^63."""
    return min(RANGE, math.isqrt(2**59 // terms))
