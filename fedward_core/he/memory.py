"""Numpy views of the words inside SEAL's plaintexts and ciphertexts.

The bindings give words out one call at a time, or compressed into a named file. Files cost a third of a
round and would hold keys and plaintexts, so we follow SEAL's C++ layout instead. TenSEAL's version is
pinned for that, and no buffer is touched until the sizes that precede its address are as expected.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedward_core.errors import StudyError
from fedward_core.he.packing import DEGREE

_WORDS = {size: ctypes.c_uint64 * size for size in (DEGREE, 2 * DEGREE)}


class _Array(ctypes.Structure):
    """The start of `seal::DynArray<uint64_t>`."""

    _fields_ = (
        ("pool", ctypes.c_void_p * 2),
        ("capacity", ctypes.c_size_t),
        ("size", ctypes.c_size_t),
        ("address", ctypes.c_void_p),
    )


class _Plaintext(ctypes.Structure):
    _fields_ = (
        ("parms_id", ctypes.c_uint64 * 4),
        ("degree", ctypes.c_size_t),
        ("scale", ctypes.c_double),
        ("array", _Array),
    )


class _Ciphertext(ctypes.Structure):
    """`seal::Ciphertext`, which is also the only member of its `Serializable`."""

    _fields_ = (
        ("parms_id", ctypes.c_uint64 * 4),
        ("is_ntt_form", ctypes.c_bool),
        ("polynomials", ctypes.c_size_t),
        ("degree", ctypes.c_size_t),
        ("primes", ctypes.c_size_t),
        ("scale", ctypes.c_double),
        ("correction_factor", ctypes.c_uint64),
        ("array", _Array),
    )


def plaintext_words(plaintext: Any) -> NDArray[np.uint64]:
    """The coefficients of a full-size plaintext, valid until SEAL next writes to it."""
    return _view(plaintext, _Plaintext, DEGREE)


def ciphertext_words(ciphertext: Any) -> NDArray[np.uint64]:
    """The body and mask of a ciphertext as two rows, valid until SEAL next writes to it."""
    return _view(ciphertext, _Ciphertext, 2 * DEGREE).reshape(2, DEGREE)


def mark_as_transformed(ciphertext: Any) -> None:
    """Have SEAL take a ciphertext's words as being in NTT form, without transforming them."""
    _fields(ciphertext, _Ciphertext).is_ntt_form = True


def _fields(owner: Any, layout: type[ctypes.Structure]) -> Any:
    # A pybind11 instance keeps the address of its C++ object straight after Python's object header.
    return layout.from_address(ctypes.c_size_t.from_address(id(owner) + object.__basicsize__).value)


def _view(owner: Any, layout: type[ctypes.Structure], size: int) -> NDArray[np.uint64]:
    fields = _fields(owner, layout)
    array = fields.array
    if (fields.degree, fields.scale, array.size) != (DEGREE, 1.0, size) or array.capacity < size:
        raise StudyError("This build of TenSEAL is not the one fedward requires. Reinstall fedward.")
    buffer: Any = _WORDS[size].from_address(array.address)
    buffer.owner = owner  # The view keeps SEAL's object alive.
    return np.frombuffer(buffer, np.uint64)
