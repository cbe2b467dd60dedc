import threading
from collections import Counter

import numpy as np
import pytest

from fedward_core.mpc.arithmetic import Dealing, Shares, deal_widen, widen
from fedward_core.mpc.layers import pack
from fedward_core.mpc.messages import ASKER, OWNER
from fedward_core.mpc.party import Party
from fedward_core.mpc.program import LIMIT, Program, Weights
from fedward_core.mpc.randomness import Stream
from fedward_core.mpc.structure import Max, Mean, Product, Relu, Step, Structure
from fedward_core.mpc.wire import DEALER, Channel
from tests.support.mpc import looks_uniform, play, seed_of, split, total

COUNTS = [2, 3, 5]
WIDTH = 16
IDENTITY = np.eye(WIDTH, dtype=np.int64)


def in_range(*shape):
    """Half at the limits and around zero, half anywhere between."""
    random = np.random.default_rng(0)
    edges = random.choice([1 - LIMIT, -1, 0, 1, LIMIT - 1], shape)
    return np.where(random.random(shape) < 0.5, edges, random.integers(1 - LIMIT, LIMIT, shape))


def chain(input_shape, *layers):
    """A program of layers in sequence, in which a matrix of integers stands for a product."""
    steps, weights = [], {}
    for index, layer in enumerate(layers):
        if isinstance(layer, np.ndarray):
            matrix, layer = layer, Product(channels=len(layer))
            weights[index] = Weights(pack(layer, matrix).view(np.uint64), np.zeros(len(matrix), np.uint64))
        steps.append(Step(layer=layer, sources=(index,)))
    return Program(Structure(input_shape=input_shape, steps=tuple(steps)), weights)


def run(program, values, count, batches=1):
    """Each party's result of the last batch."""
    inputs = values.astype(np.int32).view(np.uint32).reshape(-1, *program.structure.shapes[0])

    def act(party):
        shares = Shares(party, program if party.owns_model else None)
        for _ in range(batches):
            words = shares.run(len(inputs), inputs if party.position == ASKER else None)
        return words.view(np.int64).reshape(len(inputs), -1)

    def deal(supply):
        dealing = Dealing(supply, program.structure)
        for _ in range(batches):
            dealing.run(len(inputs))

    return play(count, act, deal)


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("word", [None, 0, 2**31 - 1, 2**31, 2**32 - 1])
def test_widening_is_exact_up_to_the_limits_under_any_mask(monkeypatch, count, word):
    if word is not None:
        monkeypatch.setattr(Stream, "draw", lambda _, shape, dtype=np.uint32: np.full(shape, word, dtype))
    values = in_range(100_000)
    shares = split(values, count)
    halves = play(
        count, lambda party: widen(party, shares[party.position]), lambda s: deal_widen(s, values.shape)
    )
    assert np.array_equal(total([low + (high.astype(np.uint64) << 32) for low, high in halves]), values)


@pytest.mark.parametrize("count", COUNTS)
def test_last_product_is_exact(count):
    values, matrix = in_range(2000, WIDTH), np.random.default_rng(1).integers(-(2**28), 2**28, (5, WIDTH))
    assert np.array_equal(run(chain((WIDTH,), matrix), values, count)[ASKER], values @ matrix.T)


@pytest.mark.parametrize("count", COUNTS)
def test_truncation_never_wraps_and_has_no_bias(count):
    values, factor = in_range(20_000, WIDTH), 2**32 - 33
    error = run(chain((WIDTH,), IDENTITY * factor, IDENTITY), values, count)[ASKER] - values * (
        factor / 2**32
    )
    assert np.abs(error).max() <= (count + 1) / 2
    assert abs(error.mean()) < 0.02


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("side", [2, 3, 5])
def test_maximum_is_exact_between_opposite_limits(count, side):
    values = in_range(500, side, 1, WIDTH)
    program = chain((WIDTH, side, 1), Max(axis=0, windows=(tuple(range(side)),)), IDENTITY)
    assert np.array_equal(run(program, values, count)[ASKER], values.max((1, 2)))


@pytest.mark.parametrize("count", COUNTS)
def test_mean_does_not_overflow_at_the_limits(count):
    values = in_range(2000, 1, 3, WIDTH).clip(8 - LIMIT, LIMIT - 8)
    program = chain((WIDTH, 1, 3), Mean(axis=1, windows=((0, 1, 2),), divisors=(3,)), IDENTITY)
    assert np.abs(run(program, values, count)[ASKER] - values.mean((1, 2))).max() <= count / 2 + 3 / 4


class Coalition:
    """What all parties but the `victim` receive and open.

    Their own masks are made zero, since they could subtract them anyway. So is the victim's mask `zeroed`.
    """

    def __init__(self, monkeypatch, victim):
        self.zeroed, self.received, self.opened, self.draws = None, [], [], Counter()
        create, draw, receive, reveal = Stream.__init__, Stream.draw, Channel.receive_array, Party.open
        sit, seated = Party.__init__, threading.local()

        def created(stream, seed):
            create(stream, seed)
            stream.secret = seed == seed_of(victim)

        def drawn(stream, *arguments):
            mask, number = draw(stream, *arguments), self.draws[stream]
            self.draws[stream] += stream.secret
            return mask if stream.secret and number != self.zeroed else np.zeros_like(mask)

        def sat(party, *arguments):
            sit(party, *arguments)
            seated.position = party.position

        def seen(array, record):
            if seated.position != victim:
                record.append(array.copy())
            return array

        def received(channel, *arguments):
            array, source = receive(channel, *arguments), channel._route[0]
            return seen(array, self.received) if source in (victim, DEALER) else array

        monkeypatch.setattr(Stream, "__init__", created)
        monkeypatch.setattr(Stream, "draw", drawn)
        monkeypatch.setattr(Party, "__init__", sat)
        monkeypatch.setattr(Party, "open", lambda *arguments: seen(reveal(*arguments), self.opened))
        monkeypatch.setattr(Channel, "receive_array", received)

    def watch(self, count, value, weight, batches=1):
        for record in (self.received, self.opened, self.draws):
            record.clear()
        program = chain((WIDTH,), IDENTITY * weight, Relu(), IDENTITY * weight)
        run(program, np.full((1024, WIDTH), value), count, batches)
        return self.received + self.opened


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("victim", [ASKER, OWNER])
@pytest.mark.parametrize(("value", "weight"), [(0, 0), (LIMIT - 9, 2**32), (9 - LIMIT, 2**32), (1, -1)])
def test_all_that_the_others_see_looks_uniform_whatever_the_secret(monkeypatch, count, victim, value, weight):
    view = Coalition(monkeypatch, victim).watch(count, value, weight)
    assert len(view) >= 16
    assert all(looks_uniform(array.tobytes()) for array in view)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("victim", [ASKER, OWNER])
def test_zeroing_any_one_mask_shows(monkeypatch, count, victim):
    coalition = Coalition(monkeypatch, victim)
    coalition.watch(count, 0, 0)
    masks = max(coalition.draws.values())
    assert masks >= 7
    for coalition.zeroed in range(masks):
        assert not all(looks_uniform(array.tobytes()) for array in coalition.watch(count, 0, 0))


@pytest.mark.parametrize("victim", [ASKER, OWNER])
def test_no_mask_is_used_twice(monkeypatch, victim):
    coalition = Coalition(monkeypatch, victim)
    coalition.watch(2, 0, 0, batches=3)
    # The secrets are all zero, so a mask used twice would show as the same words received twice.
    words = np.concatenate([array.ravel().view(np.uint64) for array in coalition.received])
    assert len(np.unique(words)) == len(words) > 100_000


@pytest.mark.parametrize("count", COUNTS)
def test_only_the_asker_gets_the_output(count):
    results = run(chain((WIDTH,), IDENTITY), np.zeros((100, WIDTH)), count)
    assert not results[ASKER].any()
    assert looks_uniform(np.sum(results[1:], 0).tobytes())
