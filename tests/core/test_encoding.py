import msgpack
import numpy as np
import pytest

from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.placement.base import LateNoise
from fedward_core.dp.randomness import LARGEST_DEVIATION
from fedward_core.encoding import LIMB, Encoding
from fedward_core.errors import IntegrityError, RangeError
from fedward_core.he.coordinator import EncryptedSum
from fedward_core.he.packing import Width
from fedward_core.he.site import SecretKey
from fedward_core.versions import RoundTerms, Update


@pytest.mark.parametrize("seed", range(12))
def test_encrypted_sum_is_the_integer_sum_and_the_plain_one_within_rounding(seed):
    random, key = np.random.default_rng(seed), SecretKey.generate()
    weights, count, statistics = (
        random.integers(1, 10**6, random.integers(1, 9)),
        int(random.integers(9, 5000)),
        seed % 4,
    )
    encoding = Encoding(list(Width)[seed % 2], count + statistics, 8.0, int(weights.sum()), None, statistics)
    total, integers, plain = EncryptedSum(encoding.length, encoding.width), 0, 0
    for weight in map(int, weights):
        values = weight * random.choice([-8, 8, random.uniform(-8, 8)], count)
        values[count - statistics :] *= LIMB
        quantised = encoding.quantise(values, weight=weight)
        total.add(key.encrypt(quantised, encoding.width, bound=encoding.bound(weight)))
        integers, plain = integers + quantised, plain + values
    decrypted = key.decrypt(total.to_bytes())
    assert np.array_equal(decrypted, integers)
    error = encoding.dequantise(decrypted) - plain
    assert np.array_equal(
        encoding.dequantise(decrypted.copy(), overwrite=True), encoding.dequantise(decrypted)
    )
    assert (np.abs(error) <= len(weights) / 2 / encoding.steps_per_unit + 1e-14 * np.abs(plain)).all()


@pytest.mark.parametrize("width", Width)
def test_thousand_sites_and_the_largest_noise_fit(width):
    noise = Mechanism(clip=1, noise_multiplier=20)
    encoding = Encoding(width, 10**6, 8.0, 1000, LateNoise(noise))
    deviation = 20 * noise.integer_sensitivity(10**6, steps_per_unit=encoding.steps_per_unit)
    assert 1000 * encoding.bound(1) + LARGEST_DEVIATION * deviation + 1 <= width.limit


def test_noise_that_leaves_no_room_is_refused():
    with pytest.raises(RangeError, match="no room"):
        Encoding(Width.NARROW, 10**8, 8.0, 10, LateNoise(Mechanism(clip=1, noise_multiplier=100))).bound(1)


@pytest.mark.parametrize("value", [8.1, -8.1, np.nan, np.inf])
def test_value_out_of_range_never_wraps(value):
    with pytest.raises(RangeError, match=r"encryption\.range"):
        Encoding(Width.NARROW, 2, 8.0, 1, None).quantise(np.array([0, value]), weight=1)


def test_rounding_can_reach_the_stated_sensitivity_but_not_pass_it():
    count, mechanism = 10_000, Mechanism(clip=1e-9, noise_multiplier=1)
    encoding = Encoding(Width.NARROW, count, 8.0, 1, LateNoise(mechanism))
    on_the_edge, nudge = np.full(count, 0.5 / encoding.steps_per_unit), 0.5e-9 / count**0.5
    moved = encoding.quantise(on_the_edge + nudge, weight=1) - encoding.quantise(
        on_the_edge - nudge, weight=1
    )
    stated = mechanism.integer_sensitivity(count, steps_per_unit=encoding.steps_per_unit)
    assert 0.99 * stated < np.linalg.norm(moved) <= stated


def test_truncated_update_is_refused_at_any_length():
    terms = RoundTerms(study="s", group="g", round=1, parent="p", key_epoch=0, capacity=1)
    update = Update(terms=terms, site="a", length=1, carry=b"", payload=b"1234")
    content = update.to_bytes()
    assert Update.from_bytes(content) == update
    for length in range(len(content)):
        with pytest.raises(IntegrityError):
            Update.from_bytes(content[:length])


@pytest.mark.parametrize("size", [4, 1 << 17])
def test_update_is_plain_messagepack_whose_long_payload_is_read_without_a_copy(size):
    terms = RoundTerms(study="payload", group="g", round=1, parent="p", key_epoch=0, capacity=1)
    fields = {
        "terms": terms.model_dump(),
        "length": 1,
        "carry": b"payload",
        "payload": b"1" * size,
        "site": "a",
    }
    update = Update.from_bytes(content := msgpack.packb(fields))
    assert update.payload == fields["payload"]
    assert size == 4 or update.payload.obj is content
    assert msgpack.unpackb(update.to_bytes()) == fields | {"format": 2, "salt": update.salt}


def test_digest_cannot_confirm_a_guess_at_an_unencrypted_update():
    terms = RoundTerms(study="s", group="g", round=1, parent="p", key_epoch=0, capacity=1)
    assert (
        len(
            {Update(terms=terms, site="a", length=1, carry=b"", payload=b"1234").to_bytes() for _ in range(2)}
        )
        == 2
    )
