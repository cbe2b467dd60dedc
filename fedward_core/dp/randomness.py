"""Noise and sampling from a cryptographic source. No seed reaches this module."""

import os
from types import ModuleType
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_CPU_BLOCK = 1 << 14  # Values per pass: small enough to stay in the CPU's cache.
_GPU_BLOCK = 1 << 21


def uniform(count: int, arrays: ModuleType = np, device: Any = "cpu") -> Any:
    """Multiples of 2^-53 in [0, 1), from AES-256 in counter mode under a fresh key.

    `arrays` is numpy or torch. The bits are always drawn on the CPU, since a GPU's generator is not cryptographic.
    """
    words = np.empty(count, np.int64)
    stream = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(bytes(16))).encryptor()
    stream.update_into(bytes(words.nbytes), words.view(np.uint8).data)
    return arrays.asarray(arrays.asarray(words, device=device) & (2**53 - 1), dtype=arrays.float64) * 2.0**-53


def gaussian(count: int, arrays: ModuleType = np, device: Any = "cpu") -> Any:
    """Standard normal values in float64, by the Box-Muller transform. None exceeds `LARGEST_DEVIATION`."""
    values = arrays.empty(count + count % 2, dtype=arrays.float64, device=device)
    block = _CPU_BLOCK if str(device) == "cpu" else _GPU_BLOCK
    for start in range(0, len(values), block):
        first, second = values[start : start + block].reshape(2, -1)
        lengths, turns = uniform(2 * len(first), arrays, device).reshape(2, -1)
        # Cosine and sine from one tangent of the half angle, which numpy vectorises.
        tangent = arrays.tan(np.pi * (turns - 0.5))
        square = tangent * tangent
        scale = arrays.sqrt(-2 * arrays.log(1 - lengths)) / (1 + square)
        arrays.multiply(scale, 1 - square, out=first)
        arrays.multiply(scale, 2 * tangent, out=second)
    return values[:count]


LARGEST_DEVIATION = 8.6
"""√(2 ln 2^53), rounded up: the headroom that an encoding reserves for noise, in standard deviations."""
