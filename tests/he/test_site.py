import dataclasses
import doctest
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fedward_core.errors import IntegrityError, RangeError
from fedward_core.he import site, wire
from fedward_core.he.coordinator import EncryptedSum
from fedward_core.he.packing import Width
from fedward_core.he.site import SecretKey


def test_the_docstring_example_runs():
    failed, attempted = doctest.testmod(site)
    assert attempted
    assert not failed


@pytest.mark.parametrize("width", Width)
@pytest.mark.parametrize("length", [0, 1, 2, 4095, 4096, 4097, 8191, 8192, 8193, 16385])
@pytest.mark.parametrize("zeros", [False, True])
def test_a_vector_comes_back_at_its_own_length(key, width, length, zeros):
    bound = 0 if zeros else width.limit
    values = np.random.default_rng(length).integers(-bound, bound, length, endpoint=True)
    decrypted = key.decrypt(key.encrypt(values, width, bound=bound))
    np.testing.assert_array_equal(decrypted, values, strict=True)


@pytest.mark.parametrize("width", Width)
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", ">i4", "u4", "u8"])
def test_any_integer_type_and_stride_is_read_as_it_is(key, width, dtype):
    values = np.arange(127, dtype=dtype)[::-2]
    values.flags.writeable = False
    np.testing.assert_array_equal(key.decrypt(key.encrypt(values, width, bound=127)), values)


@pytest.mark.parametrize(
    "values",
    [
        np.array([0, 101]),
        np.array([-101, 0]),
        np.array([-128], np.int8),
        np.array([-(2**63)]),
        np.array([2**64 - 1], np.uint64),
        np.array([0.5]),
        np.array([np.nan]),
        np.zeros((2, 2), int),
    ],
)
def test_values_outside_the_bound_or_not_an_integer_vector_are_refused(key, values):
    with pytest.raises(RangeError):
        key.encrypt(values, Width.WIDE, bound=100)


@pytest.mark.parametrize("width", Width)
def test_a_bound_that_the_width_cannot_hold_is_refused(key, width):
    with pytest.raises(RangeError, match=width.name):
        key.encrypt(np.array([0]), width, bound=width.limit + 1)


@pytest.mark.parametrize("length", [1200, 5000, 8193, 30_000])
def test_a_narrow_upload_takes_at_most_4_1_bytes_a_value(key, length):
    assert len(key.encrypt(np.zeros(length, int), Width.NARROW, bound=1)) <= 4.1 * length


def test_a_stored_key_works_both_ways(key):
    restored, values = SecretKey.from_bytes(key.to_bytes()), np.arange(-50, 50)
    for writer, reader in ((key, restored), (restored, key)):
        np.testing.assert_array_equal(reader.decrypt(writer.encrypt(values, Width.NARROW, bound=50)), values)


@pytest.mark.parametrize("position", [0, 4, 10, 30, -1])
def test_a_damaged_key_is_refused(key, position):
    flipped = bytearray(key.to_bytes())
    flipped[position] ^= 1
    for damaged in (bytes(flipped), key.to_bytes()[:position], key.to_bytes() + b"\0"):
        with pytest.raises(IntegrityError, match="group key is damaged"):
            SecretKey.from_bytes(damaged)


def test_another_key_is_refused_and_would_read_nothing(key):
    other, values = SecretKey.generate(), np.arange(4096)
    upload = key.encrypt(values, Width.WIDE, bound=4096)
    with pytest.raises(IntegrityError, match="under key"):
        other.decrypt(upload)
    header, blocks = wire.read(upload)
    other_id = wire.read(other.encrypt(values, Width.WIDE, bound=4096))[0].key_id
    relabelled = wire.write(dataclasses.replace(header, key_id=other_id), blocks)
    assert np.median(np.abs(other.decrypt(relabelled) - values)) > 2**44


def test_equal_blocks_share_no_word_within_or_between_uploads(key):
    uploads = [key.encrypt(np.ones(8192, int), Width.WIDE, bound=1) for _ in range(2)]
    words = np.concatenate([part for upload in uploads for block in wire.read(upload)[1] for part in block])
    assert len(np.unique(words)) == len(words)


def test_a_site_needs_no_temporary_file_and_prints_nothing(key, tmp_path, monkeypatch, capfd):
    total = EncryptedSum(10, Width.WIDE)
    total.add(key.encrypt(np.arange(10), Width.WIDE, bound=10))
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
        restored = SecretKey.from_bytes(key.to_bytes())
        restored.encrypt(restored.decrypt(total.to_bytes()), Width.WIDE, bound=10)
    assert capfd.readouterr() == ("", "")


def test_threads_may_share_a_key(key):
    def round_trip(value):
        return set(key.decrypt(key.encrypt(np.full(40_000, value), Width.NARROW, bound=8)).tolist())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(round_trip, range(8))) == [{value} for value in range(8)]
