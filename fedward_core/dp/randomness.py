"""Noise and sampling from a cryptographic source. No seed reaches this module."""

import os

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_BLOCK = 1 << 14  # Values per pass: small enough to stay in the CPU's cache.


def uniform(count: int) -> np.ndarray:
    """Multiples of 2^-53 in [0, 1), from AES-256 in counter mode under a fresh key."""
    stream = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(bytes(16))).encryptor()
    words = np.frombuffer(stream.update(bytes(8 * count)), dtype=np.uint64)
    return (words >> 11).view(np.int64) * 2.0**-53


def gaussian(count: int) -> np.ndarray:
    """Standard normal values in float64, by the Box-Muller transform. None exceeds `LARGEST_DEVIATION`."""
    values = np.empty(count + count % 2)
    for start in range(0, len(values), _BLOCK):
        first, second = values[start : start + _BLOCK].reshape(2, -1)
        lengths, turns = uniform(2 * len(first)).reshape(2, -1)
        # Cosine and sine from one tangent of the half angle, which numpy vectorises.
        tangent = np.tan(np.pi * (turns - 0.5))
        scale = np.sqrt(-2 * np.log(1 - lengths)) / (1 + tangent**2)
        np.multiply(scale, 1 - tangent**2, out=first)
        np.multiply(scale, 2 * tangent, out=second)
    return values[:count]


LARGEST_DEVIATION = 8.6
"""√(2 ln 2^53), rounded up: the headroom that an encoding reserves for noise, in standard deviations."""
