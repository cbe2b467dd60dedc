"""The ciphertext format that travels and is stored. docs/encryption.md lays it out byte by byte."""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from fedward_core.errors import IntegrityError
from fedward_core.he.packing import CIPHER_MODULUS, DEGREE, Width

WORD_BYTES = 8
SEED_BYTES = 64
KEY_ID_BYTES = 16
POLYNOMIAL_BYTES = DEGREE * WORD_BYTES

_MAGIC = b"FWHE"
_VERSION = 1
_HEADER = struct.Struct(f"<4sHBB{KEY_ID_BYTES}sQQ")
_CHECKSUM = struct.Struct("<I")


class Kind(Enum):
    """Who made a ciphertext: a site, or the coordinator."""

    UPLOAD = 1
    SUM = 2

    @property
    def mask_bytes(self) -> int:
        """A fresh mask is a seed's expansion, so the seed stands for it. A sum of masks has no seed."""
        return SEED_BYTES if self is Kind.UPLOAD else POLYNOMIAL_BYTES


@dataclass(frozen=True)
class Header:
    """All that a ciphertext shows without the key."""

    kind: Kind
    width: Width
    key_id: bytes
    length: int
    bound: int


class Block(NamedTuple):
    """One BFV ciphertext (c0, c1) as (body, mask).

    A coefficient of the body is needed only to decrypt its own place, so unused places are left off.
    """

    body: memoryview
    mask: memoryview


def write(header: Header, blocks: Iterable[Block]) -> bytes:
    """Serialise blocks as they are made, so that only the result is ever held whole."""
    stream = io.BytesIO()
    kind, width = header.kind.value, header.width.value
    stream.write(_HEADER.pack(_MAGIC, _VERSION, kind, width, header.key_id, header.length, header.bound))
    for span, block in zip(header.width.spans(header.length), blocks, strict=True):
        stream.write(block.body[: _body_bytes(header.width, span.stop - span.start)])
        stream.write(block.mask)
    stream.write(_CHECKSUM.pack(zlib.crc32(stream.getbuffer())))
    return stream.getvalue()


def read(ciphertext: bytes) -> tuple[Header, Iterator[Block]]:
    """Check the whole of a ciphertext, so that no block can fail later, and give views of its blocks."""
    header = _read_header(ciphertext)
    content = memoryview(ciphertext)[: -_CHECKSUM.size]
    block_count = -(-header.width.coefficients(header.length) // DEGREE)
    size = _HEADER.size + _body_bytes(header.width, header.length) + block_count * header.kind.mask_bytes
    if len(content) != size:
        raise _malformed(f"it has {len(ciphertext):,} bytes where {size + _CHECKSUM.size:,} are due")
    if _CHECKSUM.pack(zlib.crc32(content)) != ciphertext[size:]:
        raise _malformed("its checksum does not match")
    for block in _blocks(header, content):
        for polynomial in block if header.kind is Kind.SUM else [block.body]:
            if np.frombuffer(polynomial, "<u8").max() >= CIPHER_MODULUS:
                raise _malformed("a coefficient exceeds the modulus")
    return header, _blocks(header, content)


def _read_header(ciphertext: bytes) -> Header:
    if len(ciphertext) < _HEADER.size + _CHECKSUM.size or not ciphertext.startswith(_MAGIC):
        raise _malformed("it lacks the header")
    _, version, kind, width, key_id, length, bound = _HEADER.unpack_from(ciphertext)
    if version != _VERSION:
        raise IntegrityError(
            f"The ciphertext has format {version}, and this fedward reads format {_VERSION}. "
            "Use the release that wrote it."
        )
    try:
        return Header(Kind(kind), Width(width), key_id, length, bound)
    except ValueError as error:
        raise _malformed(str(error)) from None


def _blocks(header: Header, content: memoryview) -> Iterator[Block]:
    end = _HEADER.size
    for span in header.width.spans(header.length):
        start = end
        middle = start + _body_bytes(header.width, span.stop - span.start)
        end = middle + header.kind.mask_bytes
        yield Block(content[start:middle], content[middle:end])


def _body_bytes(width: Width, count: int) -> int:
    return width.coefficients(count) * WORD_BYTES


def _malformed(reason: str) -> IntegrityError:
    return IntegrityError(f"The ciphertext is damaged: {reason}. Get a fresh copy from its sender.")
