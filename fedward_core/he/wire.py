"""The ciphertext format that travels and is stored. docs/encryption.md lays it out byte by byte."""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedward_core.errors import IntegrityError
from fedward_core.he.packing import CIPHER_MODULUS, DEGREE, Width

type Bytes = bytes | memoryview

WORD = np.dtype("<u8")
SEED_WORDS = 8
KEY_ID_BYTES = 16

_MAGIC = b"FWHE"
_VERSION = 1
_HEADER = struct.Struct(f"<4sHBB{KEY_ID_BYTES}sQQ")
_CHECKSUM = struct.Struct("<I")


class Kind(Enum):
    """Who made a ciphertext: a site, or the coordinator."""

    UPLOAD = 1
    SUM = 2

    @property
    def mask_words(self) -> int:
        """A fresh mask is a seed's expansion, so the seed stands for it. A sum of masks has no seed."""
        return SEED_WORDS if self is Kind.UPLOAD else DEGREE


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

    body: NDArray[np.uint64]
    mask: NDArray[np.uint64]


def write(header: Header, blocks: Iterable[Block]) -> bytes:
    """Serialise blocks as they are made, so that only the result is ever held whole."""
    stream = io.BytesIO()
    kind, width = header.kind.value, header.width.value
    stream.write(_HEADER.pack(_MAGIC, _VERSION, kind, width, header.key_id, header.length, header.bound))
    for span, block in zip(header.width.spans(header.length), blocks, strict=True):
        stream.write(block.body[: header.width.coefficients(span.stop - span.start)].data)
        stream.write(block.mask.data)
    stream.write(_CHECKSUM.pack(zlib.crc32(stream.getbuffer())))
    return stream.getvalue()


def read(ciphertext: Bytes) -> tuple[Header, Iterator[Block]]:
    """Check the whole of a ciphertext, so that no block can fail later, and give views of its blocks."""
    header = read_header(ciphertext)
    width, length = header.width, header.length
    word_count = width.coefficients(length) + width.blocks(length) * header.kind.mask_words
    end = _HEADER.size + word_count * WORD.itemsize
    if len(ciphertext) != end + _CHECKSUM.size:
        raise _malformed(f"it has {len(ciphertext):,} bytes where {end + _CHECKSUM.size:,} are due")
    if _CHECKSUM.pack(zlib.crc32(memoryview(ciphertext)[:end])) != ciphertext[end:]:
        raise _malformed("its checksum does not match")
    words = np.frombuffer(ciphertext, WORD, word_count, _HEADER.size)
    polynomials = [words] if header.kind is Kind.SUM else (block.body for block in _blocks(header, words))
    if any(polynomial.max(initial=0) >= CIPHER_MODULUS for polynomial in polynomials):
        raise _malformed("a coefficient exceeds the modulus")
    return header, _blocks(header, words)


def read_header(ciphertext: Bytes) -> Header:
    """The header alone, without checking what follows it."""
    if len(ciphertext) < _HEADER.size + _CHECKSUM.size or ciphertext[: len(_MAGIC)] != _MAGIC:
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


def _blocks(header: Header, words: NDArray[np.uint64]) -> Iterator[Block]:
    mask_words = header.kind.mask_words
    for start in range(0, len(words), DEGREE + mask_words):
        block = words[start : start + DEGREE + mask_words]
        yield Block(block[:-mask_words], block[-mask_words:])


def _malformed(reason: str) -> IntegrityError:
    return IntegrityError(f"The ciphertext is damaged: {reason}. Get a fresh copy from its sender.")
