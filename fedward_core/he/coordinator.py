"""The keyless half: adding uploads and noise. Nothing here can decrypt."""

import numpy as np
from numpy.typing import NDArray

from fedward_core.errors import IntegrityError, RangeError, StudyError
from fedward_core.he import wire
from fedward_core.he.packing import DEGREE, MAX_UPLOADS, Width, magnitude
from fedward_core.he.residues import add_into, encoded
from fedward_core.he.seal import expanded


class EncryptedSum:
    """A running sum of uploads under one key. Whatever it refuses leaves it as it was."""

    def __init__(self, length: int, width: Width) -> None:
        self._length = length
        self._width = width
        self._totals = np.zeros((width.blocks(length), 2, DEGREE), np.uint64)
        self._key_id: bytes | None = None
        self._uploads = 0
        self._fingerprints: set[bytes] = set()
        self._headroom = width.limit

    def add(self, ciphertext: wire.Bytes) -> None:
        """Add one site's upload, which the caller need not keep."""
        header, blocks = wire.read(ciphertext)
        self._check_belongs(header)
        if self._uploads == MAX_UPLOADS:
            raise RangeError(f"A sum is exact for at most {MAX_UPLOADS:,} uploads. Use fewer sites a round.")
        self._check_headroom(header.bound, f"An upload bounded by {header.bound:,}")
        for index, block in enumerate(expanded(blocks)):
            if index == 0:
                self._refuse_repeat(block.mask)
            body, mask = self._totals[index]
            add_into(body[: len(block.body)], block.body)
            add_into(mask, block.mask)
        self._key_id = header.key_id
        self._uploads += 1
        self._headroom -= header.bound

    def add_plain(self, values: NDArray[np.integer]) -> None:
        """Add integer noise. The result is, bit for bit, what noised uploads would have summed to."""
        largest = magnitude(values)
        if len(values) != self._length:
            raise RangeError(f"The noise has {len(values):,} values. Draw {self._length:,}, as the sum has.")
        # The noise is secret, so its size stays out of the message.
        self._check_headroom(largest, "The noise")
        for span, (body, _) in zip(self._width.spans(self._length), self._totals, strict=True):
            add_into(body, encoded(values[span], self._width))
        self._headroom -= largest

    def to_bytes(self) -> bytes:
        """The sum so far, for the group's sites to decrypt."""
        if self._key_id is None:
            raise StudyError("The sum holds no upload, so nothing in it is encrypted. Add an upload first.")
        # The header states the width's limit: the true bound would tell of the largest noise value.
        header = wire.Header(wire.Kind.SUM, self._width, self._key_id, self._length, self._width.limit)
        return wire.write(header, map(wire.Block._make, self._totals))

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

    def _refuse_repeat(self, first_mask: NDArray[np.uint64]) -> None:
        # MAX_UPLOADS assumes independent errors. Those of a repeated upload would pile up instead.
        fingerprint = first_mask[:2].tobytes()
        if fingerprint in self._fingerprints:
            raise IntegrityError("This upload is already in the sum. Add each upload once.")
        self._fingerprints.add(fingerprint)
