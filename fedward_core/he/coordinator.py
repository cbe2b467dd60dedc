"""The keyless half: adding uploads and noise. Nothing here can decrypt."""

import numpy as np
from numpy.typing import NDArray
from tenseal import sealapi

from fedward_core.errors import IntegrityError, RangeError, StudyError
from fedward_core.he import wire
from fedward_core.he.packing import MAX_UPLOADS, Width, magnitude, pack
from fedward_core.he.seal import Bridge, context


class EncryptedSum:
    """A running sum of uploads under one key. Whatever it refuses leaves it as it was."""

    def __init__(self, length: int, width: Width) -> None:
        self._length = length
        self._width = width
        self._evaluator = sealapi.Evaluator(context())
        self._totals: list[sealapi.Ciphertext] = []
        self._key_id: bytes | None = None
        self._uploads = 0
        self._first_seeds: set[bytes] = set()
        self._headroom = width.limit

    def add(self, ciphertext: bytes) -> None:
        """Add one site's upload, which the caller need not keep."""
        header, blocks = wire.read(ciphertext)
        self._check_belongs(header)
        if self._uploads == MAX_UPLOADS:
            raise RangeError(f"A sum is exact for at most {MAX_UPLOADS:,} uploads. Use fewer sites a round.")
        self._check_headroom(header.bound, f"An upload bounded by {header.bound:,}")
        with Bridge() as bridge:
            for index, block in enumerate(blocks):
                if index == 0:
                    self._note_first_seed(bytes(block.mask))
                addend = bridge.to_ciphertext(block)
                if self._uploads:
                    self._evaluator.add_inplace(self._totals[index], addend)
                else:
                    self._totals.append(addend)
        self._key_id = header.key_id
        self._uploads += 1
        self._headroom -= header.bound

    def add_plain(self, values: NDArray[np.integer]) -> None:
        """Add integer noise, after at least one upload. The result shows only the noised sum."""
        self._started_key_id()
        largest = magnitude(values)
        if len(values) != self._length:
            raise RangeError(f"The noise has {len(values):,} values. Draw {self._length:,}, as the sum has.")
        # The noise is secret, so its size stays out of the message.
        self._check_headroom(largest, "The noise")
        with Bridge() as bridge:
            for span, total in zip(self._width.spans(self._length), self._totals, strict=True):
                self._evaluator.add_plain_inplace(total, bridge.to_plaintext(pack(values[span], self._width)))
        self._headroom -= largest

    def to_bytes(self) -> bytes:
        """The sum so far, for the group's sites to decrypt."""
        # The header states the width's limit: the true bound would tell of the largest noise value.
        key_id = self._started_key_id()
        header = wire.Header(wire.Kind.SUM, self._width, key_id, self._length, self._width.limit)
        with Bridge() as bridge:
            return wire.write(header, map(bridge.from_ciphertext, self._totals))

    def _check_belongs(self, header: wire.Header) -> None:
        if header.kind is not wire.Kind.UPLOAD:
            raise IntegrityError("A finished sum cannot be added to another. Add the sites' uploads instead.")
        if (header.length, header.width) != (self._length, self._width):
            raise IntegrityError(
                f"The upload has {header.length:,} {header.width.name} values and the sum has "
                f"{self._length:,} {self._width.name}. Check that its site runs the same plan."
            )
        if self._key_id not in (None, header.key_id):
            raise IntegrityError(
                "The upload is under another key than those before it. Check that its site is in this group."
            )

    def _check_headroom(self, bound: int, addend: str) -> None:
        if bound > self._headroom:
            raise RangeError(
                f"{addend} could take the sum past {self._width.limit:,}, the limit of {self._width.name} "
                "values. Quantise more coarsely."
            )

    def _note_first_seed(self, seed: bytes) -> None:
        # MAX_UPLOADS assumes independent errors. Those of a repeated upload would pile up instead.
        if seed in self._first_seeds:
            raise IntegrityError("This upload is already in the sum. Add each upload once.")
        self._first_seeds.add(seed)

    def _started_key_id(self) -> bytes:
        if self._key_id is None:
            raise StudyError("The sum holds no upload, so nothing in it is encrypted. Add an upload first.")
        return self._key_id
