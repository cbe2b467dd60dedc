"""Masks and correlated randomness, as the dealer makes them.

Each party expands a seed from the dealer, who expands all of them in the same order. So a random mask costs
no traffic, and a sharing of a value that the dealer chose costs one share, which goes to the asker.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import DTypeLike

from fedward_core.mpc.messages import ASKER
from fedward_core.mpc.wire import TAG_BYTES, Channel

_ZEROS = memoryview(bytes(2**18))


class Stream:
    """Random words from a seed. It only moves forward, so no mask comes twice.

    The words are AES-256 in counter mode. They come from GCM, with its tag dropped, because OpenSSL runs that
    almost three times as fast as its plain counter mode.
    """

    def __init__(self, seed: bytes) -> None:
        self._cipher = AESGCM(seed)
        self._nonces = itertools.count()

    def draw(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint32) -> np.ndarray:
        """The next words."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        content = np.empty(size + TAG_BYTES, np.uint8)
        for start in range(0, size, len(_ZEROS)):
            zeros = _ZEROS[: size - start]
            place = content.data[start : start + len(zeros) + TAG_BYTES]
            self._cipher.encrypt_into(next(self._nonces).to_bytes(12), zeros, None, place)
        return content[:size].view(dtype).reshape(shape)


class Supply:
    """The dealer's end of `Party.mask` and `Party.dealt`."""

    def __init__(self, seeds: Sequence[bytes], to_asker: Channel) -> None:
        self.streams = [Stream(seed) for seed in seeds]
        self._to_asker = to_asker

    def masks(self, shape: tuple[int, ...]) -> list[np.ndarray]:
        """Each party's next mask."""
        return [stream.draw(shape) for stream in self.streams]

    def mask(self, shape: tuple[int, ...], combine: np.ufunc = np.add) -> np.ndarray:
        """The value of which those are shares."""
        total, *others = self.masks(shape)
        for other in others:
            combine(total, other, out=total)
        return total

    def deal(self, value: np.ndarray, remove: np.ufunc = np.subtract) -> None:
        """Share `value` by addition, or by XOR if that is how a share is removed from it."""
        for position, stream in enumerate(self.streams):
            if position != ASKER:
                share = stream.draw(value.shape, value.dtype)
                value = remove(value, share, out=share)
        self._to_asker.send_array(value)
