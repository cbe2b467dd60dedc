"""Masks and correlated randomness, as the dealer makes them.

Each party expands a seed from the dealer, who expands all of them in the same order. So a random mask costs
no traffic, and a sharing of a value that the dealer chose costs one share, which goes to the asker.
"""

from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import DTypeLike

from fedward_core.mpc.messages import ASKER
from fedward_core.mpc.wire import Channel

_ZEROS = memoryview(bytes(2**16))


class Stream:
    """AES-256 in counter mode. It only moves forward, so no mask comes twice."""

    def __init__(self, seed: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor()

    def draw(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint32) -> np.ndarray:
        array = np.empty(shape, dtype)
        content = array.ravel().view(np.uint8).data
        for start in range(0, len(content), len(_ZEROS)):
            place = content[start : start + len(_ZEROS)]
            self._cipher.update_into(_ZEROS[: len(place)], place)
        return array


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
