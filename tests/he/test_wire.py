import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedward_core.errors import IntegrityError
from fedward_core.he import wire
from fedward_core.he.packing import Width

HEADER = wire.Header(wire.Kind.UPLOAD, Width.NARROW, b"k" * 16, length=3, bound=9)
BLOCK = wire.Block(np.array([1, 2], wire.WORD), np.arange(8, dtype=wire.WORD))
STORED = wire.write(HEADER, [BLOCK])


def with_checksum(content):
    return content + struct.pack("<I", zlib.crc32(content))


def test_format_1_is_as_documented():
    content = b"FWHE\x01\x00\x01\x02" + b"k" * 16 + struct.pack("<12Q", 3, 9, 1, 2, *range(8))
    assert with_checksum(content) == STORED
    header, [block] = wire.read(STORED)
    assert header == HEADER
    assert (block.body.tolist(), block.mask.tolist()) == ([1, 2], list(range(8)))


def test_a_later_format_is_named():
    with pytest.raises(IntegrityError, match="format 2"):
        wire.read(with_checksum(b"FWHE\x02" + STORED[5:-4]))


def test_every_flipped_bit_and_every_truncation_is_refused():
    for bit in range(8 * len(STORED)):
        with pytest.raises(IntegrityError):
            wire.read((int.from_bytes(STORED) ^ 1 << bit).to_bytes(len(STORED)))
    for size in range(len(STORED)):
        with pytest.raises(IntegrityError):
            wire.read(STORED[:size])


def test_a_huge_declared_length_is_refused_before_anything_is_allocated(key):
    with pytest.raises(IntegrityError, match="are due"):
        key.decrypt(with_checksum(STORED[:24] + b"\xff" * 8 + STORED[32:-4]))


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.integers(0, len(STORED) - 4), st.binary(max_size=12))
def test_bytes_with_a_good_checksum_are_refused_or_read_faithfully(start, patch):
    altered = with_checksum(STORED[:start] + patch + STORED[start + len(patch) : -4])
    try:
        header, blocks = wire.read(altered)
    except IntegrityError:
        return
    assert wire.write(header, blocks) == altered
