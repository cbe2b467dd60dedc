import numpy as np
import pytest

from fedward_core.mpc.comparison import deal_is_negative, deal_relu, is_negative, relu
from fedward_core.mpc.randomness import Stream
from tests.support.mpc import play, split, total

POWERS = 2 ** np.arange(31)
EDGES = np.concatenate([[0, 2**31 - 1, -(2**31)], POWERS, POWERS - 1, -POWERS, -POWERS - 1])


def encrypted_relu(values, count):
    shares = split(values, count)
    results = play(
        count,
        lambda party: relu(party, shares[party.position]),
        lambda supply: deal_relu(supply, values.size),
    )
    return total(results)


@pytest.mark.parametrize("count", [2, 3, 5])
def test_relu_is_exact_over_the_whole_range(count):
    random = np.random.default_rng(count)
    of_every_size = random.integers(-(2**31), 2**31, 30_000) >> random.integers(0, 31, 30_000)
    values = np.concatenate([np.tile(EDGES, 100), of_every_size])
    assert np.array_equal(encrypted_relu(values, count), np.maximum(values, 0))


@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize("word", [0, 1, 2**31 - 1, 2**31, 2**32 - 1])
def test_relu_is_exact_under_the_rarest_masks(monkeypatch, count, word):
    monkeypatch.setattr(Stream, "draw", lambda _, shape, dtype=np.uint32: np.full(shape, word, dtype))
    assert np.array_equal(encrypted_relu(EDGES, count), np.maximum(EDGES, 0))


@pytest.mark.parametrize("shape", [(1,), (31,), (32,), (33,), (2, 3, 5, 7)])
def test_relu_keeps_any_shape(shape):
    values = np.random.default_rng(0).integers(-9, 9, shape)
    assert np.array_equal(encrypted_relu(values, 2), np.maximum(values, 0))


@pytest.mark.parametrize("count", [2, 3])
def test_the_sign_of_64_bits_is_exact(count):
    powers = 2 ** np.arange(63)
    values = np.tile(np.concatenate([[-(2**63), 2**63 - 1], powers, powers - 1, -powers]), 9)
    shares = np.random.default_rng(0).integers(0, 2**64, (count, len(values)), np.uint64)
    shares[0] += values.view(np.uint64) - shares.sum(0)
    signs = play(
        count,
        lambda party: is_negative(party, shares[party.position]),
        lambda s: deal_is_negative(s, len(values)),
    )
    assert np.array_equal(total(signs), values < 0)
