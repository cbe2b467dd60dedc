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

from fedward_core.mpc.messages import ASKER, Receipt
from fedward_core.mpc.wire import TAG_BYTES, Channel

RECEIPT_BYTES = 2**22
"""The asker sends the dealer a receipt each time that it has used this many dealt bytes."""
LEAD_BYTES = 2**25
"""How far the dealer may run ahead of the receipts, which bounds what waits in the asker's memory."""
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
        """The next words. Drawing a multiple of 256 KiB and then more gives the same words as one draw."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        content = np.empty(size + TAG_BYTES, np.uint8)
        for start in range(0, size, len(_ZEROS)):
            zeros = _ZEROS[: size - start]
            place = content.data[start : start + len(zeros) + TAG_BYTES]
            self._cipher.encrypt_into(next(self._nonces).to_bytes(12), zeros, None, place)
        return content[:size].view(dtype).reshape(shape)


class Supply:
    """The dealer's end of `Shareholder.mask` and `Shareholder.dealt`."""

    def __init__(self, seeds: Sequence[bytes], to_asker: Channel, from_asker: Channel) -> None:
        self.streams = [Stream(seed) for seed in seeds]
        self._to_asker = to_asker
        self._from_asker = from_asker
        self._lead = 0

    def masks(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint32) -> list[np.ndarray]:
        """Each party's next mask."""
        return [stream.draw(shape, dtype) for stream in self.streams]

    def mask(
        self, shape: tuple[int, ...], combine: np.ufunc = np.add, dtype: DTypeLike = np.uint32
    ) -> np.ndarray:
        """The value of which the parties' next masks are shares."""
        total, *others = self.masks(shape, dtype)
        for other in others:
            combine(total, other, out=total)
        return total

    def deal(self, value: np.ndarray, remove: np.ufunc = np.subtract) -> None:
        """Share `value` by addition, or by XOR if that is how a share is removed from it."""
        for position, stream in enumerate(self.streams):
            if position != ASKER:
                share = stream.draw(value.shape, value.dtype)
                value = remove(value, share, out=share)
        while self._lead > LEAD_BYTES:
            self._from_asker.receive(Receipt)
            self._lead -= RECEIPT_BYTES
        self._to_asker.send_array(value)
        self._lead += value.nbytes
