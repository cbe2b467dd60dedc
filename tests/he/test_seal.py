"""What security and exactness rest on, checked against SEAL and against arithmetic done without it."""

import hashlib
import math
import tempfile

import numpy as np
import pytest
from tenseal import sealapi

from fedward_core.errors import StudyError
from fedward_core.he import wire
from fedward_core.he.coordinator import EncryptedSum
from fedward_core.he.memory import ciphertext_words, plaintext_words
from fedward_core.he.packing import CIPHER_MODULUS, DEGREE, MAX_UPLOADS, PLAIN_MODULUS, STEP, Width, pack
from fedward_core.he.seal import context, expanded, seeded_block


def centred(words):
    return (words + CIPHER_MODULUS // 2) % CIPHER_MODULUS - CIPHER_MODULUS // 2


@pytest.fixture(scope="module")
def encryptor():
    return sealapi.Encryptor(context(), sealapi.KeyGenerator(context()).secret_key())


@pytest.fixture
def zero(encryptor):
    ciphertext = sealapi.Ciphertext()
    encryptor.encrypt_zero_symmetric(ciphertext)
    return ciphertext


@pytest.fixture
def residue(key, zero):
    """All that a key holder can learn from a one-block ciphertext beyond its values."""
    evaluator = sealapi.Evaluator(context())
    evaluator.transform_to_ntt_inplace(zero)
    ciphertext_words(zero)[0] = np.frombuffer(key.to_bytes()[-8 * DEGREE :], wire.WORD)
    evaluator.transform_from_ntt_inplace(zero)
    secret = centred(ciphertext_words(zero)[0].astype(np.int64))
    assert set(secret) == {-1, 0, 1}

    def times_secret(limb):
        product = np.append(np.convolve(limb.astype(np.int64), secret), 0)
        return (product[:DEGREE] - product[DEGREE:]).astype(object)

    def measure(ciphertext):
        header, blocks = wire.read(ciphertext)
        [(body, mask)] = expanded(blocks) if header.kind is wire.Kind.UPLOAD else blocks
        phase = body.astype(object) + (times_secret(mask >> 30) << 30) + times_secret(mask % 2**30)
        return centred(phase - STEP * pack(key.decrypt(ciphertext), header.width).astype(object)).astype(int)

    return measure


def test_seal_accepts_the_parameters_at_128_bits():
    assert context().parameters_set()
    assert context().first_context_data().qualifiers().sec_level == sealapi.SEC_LEVEL_TYPE.TC128


def test_seal_encodes_a_signed_value_as_an_exact_multiple_of_the_step(zero):
    limit = Width.WIDE.limit
    values = np.random.default_rng(0).integers(-limit, limit, DEGREE)
    values[:5] = -limit, -1, 0, 1, limit
    plaintext = sealapi.Plaintext(DEGREE)
    plaintext_words(plaintext)[:] = values % PLAIN_MODULUS
    before = ciphertext_words(zero)[0].astype(np.int64)
    sealapi.Evaluator(context()).add_plain_inplace(zero, plaintext)
    np.testing.assert_array_equal(centred(ciphertext_words(zero)[0].astype(np.int64) - before), STEP * values)


@pytest.mark.parametrize("width", Width)
def test_the_residue_holds_the_uploads_errors_and_no_trace_of_values_or_noise(key, residue, width):
    bound, length = width.limit // 3, DEGREE * width.value
    noise, *updates = np.random.default_rng(1).integers(-bound, bound, (3, length))
    uploads = [key.encrypt(update, width, bound=bound) for update in updates]
    total = EncryptedSum(length, width)
    for upload in uploads:
        total.add(upload)
    total.add_plain(noise)
    np.testing.assert_array_equal(residue(total.to_bytes()), sum(map(residue, uploads)))


def test_errors_are_those_that_the_limit_on_uploads_assumes(key, residue):
    coins = 42
    errors = residue(key.encrypt(np.full(DEGREE, -Width.WIDE.limit), Width.WIDE, bound=Width.WIDE.limit))
    assert np.abs(errors).max() <= coins / 2
    assert abs(errors.mean()) < 0.4
    assert errors.var() == pytest.approx(coins / 4, rel=0.2)
    hoeffding_log2 = 1 - 2 * (STEP // 2 - 1) ** 2 / (coins * MAX_UPLOADS) / math.log(2)
    assert hoeffding_log2 < -1100


def test_views_show_the_words_that_the_bindings_give(zero):
    assert ciphertext_words(zero).ravel().tolist() == [zero[index] for index in range(2 * DEGREE)]
    plaintext = sealapi.Plaintext(DEGREE)
    plaintext_words(plaintext)[:] = np.arange(DEGREE)
    assert [plaintext[index] for index in range(DEGREE)] == list(range(DEGREE))


def test_a_view_keeps_its_owner_alive():
    words = plaintext_words(sealapi.Plaintext(DEGREE))
    words[:] = 7
    later = [sealapi.Plaintext(DEGREE) for _ in range(8)]
    assert all(plaintext.is_zero() for plaintext in later)
    assert (words == 7).all()


def test_an_object_of_another_shape_is_refused_before_it_is_read(zero):
    with pytest.raises(StudyError):
        plaintext_words(sealapi.Plaintext(DEGREE - 1))
    with pytest.raises(StudyError):
        ciphertext_words(sealapi.Ciphertext())
    with pytest.raises(StudyError):
        seeded_block(zero)


def test_a_block_holds_what_seal_itself_would_have_saved(encryptor, tmp_path):
    seeded, loaded = encryptor.encrypt_zero_symmetric(), sealapi.Ciphertext()
    seeded.save(str(tmp_path / "saved"))
    loaded.load(context(), str(tmp_path / "saved"))
    [block] = expanded([seeded_block(seeded)])
    np.testing.assert_array_equal(block, ciphertext_words(loaded))


def test_stored_seeds_expand_as_they_always_did():
    [block] = expanded([wire.Block(np.zeros(1, wire.WORD), np.arange(8, dtype=wire.WORD))])
    assert hashlib.sha256(block.mask).hexdigest()[:32] == "155a2eb2ab4d0bebde93cc4c359cdc9a"


def test_only_the_public_seed_touches_a_file(key, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    [block] = wire.read(key.encrypt(np.arange(DEGREE), Width.WIDE, bound=DEGREE))[1]
    [[content]] = [[file.read_bytes() for file in tmp_path.iterdir()] for _ in expanded([block])]
    assert content.endswith(block.mask.tobytes())
    assert len(content.replace(b"\0", b"")) < 160
    assert not list(tmp_path.iterdir())
