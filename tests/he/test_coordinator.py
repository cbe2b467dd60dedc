import itertools
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedward_core.errors import IntegrityError, RangeError, StudyError
from fedward_core.he import wire
from fedward_core.he.coordinator import EncryptedSum
from fedward_core.he.packing import CIPHER_MODULUS, MAX_UPLOADS, Width
from fedward_core.he.site import SecretKey


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(Width), st.integers(0, 20_000), st.integers(1, 5), st.integers(0, 2**32))
def test_the_encrypted_sum_is_the_plain_sum(key, width, length, sites, seed):
    bound = width.limit // (sites + 1)
    noise, *updates = np.random.default_rng(seed).integers(-bound, bound, (sites + 1, length), endpoint=True)
    total = EncryptedSum(length, width)
    for update in updates:
        total.add(key.encrypt(update, width, bound=bound))
    total.add_plain(noise)
    np.testing.assert_array_equal(key.decrypt(total.to_bytes()), sum(updates) + noise, strict=True)


@pytest.mark.parametrize("width", Width)
def test_sums_at_the_limit_do_not_spill_between_lanes(key, width):
    low, high = zip(*itertools.product([-1, 0, 1], repeat=2), strict=True)
    signs, third = np.array(low + high), width.limit // 3
    total = EncryptedSum(len(signs), width)
    total.add_plain(signs * (width.limit - 2 * third))
    for _ in range(2):
        total.add(key.encrypt(signs * third, width, bound=third))
    np.testing.assert_array_equal(key.decrypt(total.to_bytes()), signs * width.limit)


@pytest.mark.parametrize("width", Width)
def test_whatever_could_wrap_is_refused(key, width):
    values, total = np.array([5, -5]), EncryptedSum(2, width)
    total.add(key.encrypt(values, width, bound=width.limit - 10))
    with pytest.raises(RangeError, match="past"):
        total.add(key.encrypt(values, width, bound=11))
    with pytest.raises(RangeError, match=r"^The noise could take"):
        total.add_plain(np.array([0, -11]))
    total.add_plain(np.array([0, -6]))
    with pytest.raises(RangeError, match="past"):
        total.add(key.encrypt(values, width, bound=5))
    assert key.decrypt(total.to_bytes()).tolist() == [5, -11]


def test_a_thousand_sites_sum_exactly_and_one_more_is_refused(key):
    bound, generator = Width.NARROW.limit // 1001, np.random.default_rng(0)
    total, expected = EncryptedSum(8192, Width.NARROW), 0
    for _ in range(1000):
        update = generator.integers(-bound, bound, 8192)
        total.add(key.encrypt(update, Width.NARROW, bound=bound))
        expected += update
    with pytest.raises(RangeError, match=f"{MAX_UPLOADS:,} uploads"):
        total.add(key.encrypt(update, Width.NARROW, bound=bound))
    np.testing.assert_array_equal(key.decrypt(total.to_bytes()), expected)


def test_a_refused_upload_leaves_the_sum_as_it_was(key):
    values = np.arange(20_000)

    def upload(key=key, values=values, width=Width.NARROW):
        return key.encrypt(values, width, bound=Width.NARROW.limit // 2)

    first, good, total = upload(), upload(), EncryptedSum(len(values), Width.NARROW)
    total.add(first)
    before = total.to_bytes()
    header, blocks = wire.read(good)
    *early, last = blocks
    past_modulus = last._replace(body=np.full_like(last.body, CIPHER_MODULUS))
    refused = {
        "are due": good[:-1],
        "lacks the header": b"",
        "checksum": good[:-200] + bytes(8) + good[-192:],
        "exceeds the modulus": wire.write(header, [*early, past_modulus]),
        "19,999 NARROW": upload(values=values[1:]),
        "20,000 WIDE": upload(width=Width.WIDE),
        "another key": upload(key=SecretKey.generate()),
        "already in the sum": first,
        "finished sum": before,
    }
    for reason, ciphertext in refused.items():
        with pytest.raises(IntegrityError, match=reason):
            total.add(ciphertext)
        assert total.to_bytes() == before
    total.add(good)
    np.testing.assert_array_equal(key.decrypt(total.to_bytes()), 2 * values)


@pytest.mark.parametrize("noise", [np.zeros(3, int), np.zeros(4), np.zeros((4, 1), int)])
def test_noise_of_the_wrong_length_or_type_is_refused(noise):
    with pytest.raises(RangeError):
        EncryptedSum(4, Width.WIDE).add_plain(noise)


def test_noise_is_never_released_without_an_upload_to_hide_it():
    total = EncryptedSum(3, Width.WIDE)
    total.add_plain(np.array([1, 2, 3]))
    with pytest.raises(StudyError, match="no upload"):
        total.to_bytes()


def test_the_header_tells_nothing_of_the_noise(key):
    upload, headers = key.encrypt(np.arange(9), Width.NARROW, bound=9), set()
    for scale in (None, 0, 1, -100_000):
        total = EncryptedSum(9, Width.NARROW)
        total.add(upload)
        if scale is not None:
            total.add_plain(scale * np.arange(9))
        headers.add((wire.read(total.to_bytes())[0], len(total.to_bytes())))
    assert len(headers) == 1


def test_the_coordinator_cannot_decrypt():
    script = "import sys, fedward_core.he.coordinator; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60).split()
    assert "fedward_core.he.coordinator" in loaded
    assert not {"fedward_core.he.site", "torch"} & set(loaded)
    assert {name for name in dir(EncryptedSum) if name[0] != "_"} == {"add", "add_plain", "to_bytes"}


def test_the_sum_keeps_no_upload(key):
    values, total = np.zeros(50_000, int), EncryptedSum(50_000, Width.NARROW)
    tracemalloc.start()
    try:
        for _ in range(20):
            total.add(key.encrypt(values, Width.NARROW, bound=1))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 4 * len(values)
