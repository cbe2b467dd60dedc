"""SEAL's parameters, and the seeds that stand for the masks of fresh ciphertexts."""

import struct
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tenseal import sealapi

from fedward_core.errors import StudyError
from fedward_core.he.memory import ciphertext_words, mark_as_transformed, plaintext_words
from fedward_core.he.packing import CIPHER_MODULUS, DEGREE, PLAIN_MODULUS
from fedward_core.he.wire import SEED_WORDS, WORD, Block

_SEED_BYTES = SEED_WORDS * WORD.itemsize


def _frame(content: bytes) -> bytes:
    """SEAL's uncompressed serial form. The version, 4.3, decides how it expands a stored seed."""
    header = struct.Struct("<HBBBBHQ")
    return header.pack(0xA15E, header.size, 4, 3, 0, 0, header.size + len(content)) + content


# Generator 1 is Blake2xb.
_BLANK_GENERATOR = _frame(b"\x01" + bytes(_SEED_BYTES))
# In place of a seeded ciphertext's mask, SEAL leaves a word of ones and the generator's serial form.
_SEED_MARK = b"\xff" * WORD.itemsize + _BLANK_GENERATOR[:-_SEED_BYTES]


@cache
def context() -> sealapi.SEALContext:
    """The one parameter set. SEAL refuses to work with it unless it meets its 128-bit standard."""
    parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.BFV)
    parameters.set_poly_modulus_degree(DEGREE)
    parameters.set_coeff_modulus([sealapi.Modulus(CIPHER_MODULUS)])
    parameters.set_plain_modulus(sealapi.Modulus(PLAIN_MODULUS))
    return sealapi.SEALContext(parameters, False, sealapi.SEC_LEVEL_TYPE.TC128)


class RingMultiplier:
    """Multiplies polynomials by one factor, in BFV's ring. All are given in NTT form, where uniform stays uniform."""

    def __init__(self, factor: NDArray[np.uint64]) -> None:
        self._evaluator = sealapi.Evaluator(context())
        self._factor = sealapi.Plaintext(DEGREE)
        self._evaluator.transform_to_ntt_inplace(self._factor, context().first_parms_id())
        plaintext_words(self._factor)[:] = factor
        self._is_zero = not factor.any()
        self._pair = sealapi.Ciphertext()
        self._pair.resize(context(), 2)
        self._words = ciphertext_words(self._pair)

    def times(self, pair: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """The coefficients of two products, valid until the next call."""
        if self._is_zero:  # SEAL refuses to make a ciphertext of zeros.
            return np.zeros_like(pair)
        self._words[:] = pair
        mark_as_transformed(self._pair)
        self._evaluator.multiply_plain_inplace(self._pair, self._factor)
        self._evaluator.transform_from_ntt_inplace(self._pair)
        return self._words


def seeded_block(ciphertext: Any) -> Block:
    """The body and seed of what `Encryptor.encrypt_zero_symmetric` returns."""
    body, mask = ciphertext_words(ciphertext)
    marked_seed = mask.view(np.uint8)[: len(_SEED_MARK) + _SEED_BYTES].tobytes()
    if not marked_seed.startswith(_SEED_MARK):
        raise StudyError("This build of TenSEAL seeds its ciphertexts in another way. Reinstall fedward.")
    return Block(body, np.frombuffer(marked_seed, WORD, offset=len(_SEED_MARK)))


def expanded(blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks of an upload, with the masks that their seeds stand for."""
    # Only loading a file makes SEAL expand a seed. The file holds the public seed and an empty body.
    blank = _blank_seeded_ciphertext()
    with tempfile.NamedTemporaryFile(prefix="fedward-seed-") as file:
        file.write(blank)
        for body, seed in blocks:
            file.seek(len(blank) - _SEED_BYTES)
            file.write(seed.data)
            file.flush()
            ciphertext = sealapi.Ciphertext()
            ciphertext.load(context(), file.name)
            yield Block(body, ciphertext_words(ciphertext)[1])


def _blank_seeded_ciphertext() -> bytes:
    # Parameter id, NTT form, polynomials, degree, primes, scale, correction factor.
    fields = struct.pack("<4Q?QQQdQ", *context().first_parms_id(), False, 2, DEGREE, 1, 1.0, 1)
    body = _frame(struct.pack("<Q", DEGREE) + bytes(DEGREE * WORD.itemsize))
    return _frame(fields + body + _BLANK_GENERATOR)
