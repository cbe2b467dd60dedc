import threading
import time
from collections import Counter

import numpy as np
import pytest

from fedward_core.mpc import randomness
from fedward_core.mpc.fixed_point import LIMIT, RANGE
from fedward_core.mpc.guard import Guard
from fedward_core.mpc.layers import Max, Mean, Multiply, Relu, SmoothRelu, Softmax, UnitLength
from fedward_core.mpc.messages import ASKER, OWNER
from fedward_core.mpc.party import Shareholder
from fedward_core.mpc.randomness import Stream
from fedward_core.mpc.widening import deal_widen, widen
from fedward_core.mpc.wire import DEALER, Channel
from tests.support.mpc import chain, looks_uniform, play, run, seed_of, split, total

COUNTS = [2, 3, 5]
WIDTH = 16
IDENTITY = np.eye(WIDTH, dtype=np.int64)
ONE = 2**24


def in_range(*shape):
    """Half at the limits and around zero, half anywhere between."""
    random = np.random.default_rng(0)
    edges = random.choice([1 - LIMIT, -1, 0, 1, LIMIT - 1], shape)
    return np.where(random.random(shape) < 0.5, edges, random.integers(1 - LIMIT, LIMIT, shape))


def result(program, values, count):
    """The asker's integers, of which none may be flagged."""
    words = run(program, values, count)[ASKER].view(np.int64)
    assert not words[:, 0].any()
    return words[:, 1:]


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("word", [None, 0, 2**31 - 1, 2**31, 2**32 - 1])
def test_widening_is_exact_up_to_the_limits_under_any_mask(monkeypatch, count, word):
    if word is not None:
        monkeypatch.setattr(Stream, "draw", lambda _, shape, dtype=np.uint32: np.full(shape, word, dtype))
    values = in_range(20_000)
    shares = split(values, count)
    halves = play(
        count, lambda party: widen(party, shares[party.position]), lambda s: deal_widen(s, values.shape)
    )
    assert np.array_equal(total([low + (high.astype(np.uint64) << 32) for low, high in halves]), values)


@pytest.mark.parametrize("count", COUNTS)
def test_last_product_is_exact(count):
    values, matrix = in_range(300, WIDTH), np.random.default_rng(1).integers(-(2**28), 2**28, (5, WIDTH))
    assert np.array_equal(result(chain((WIDTH,), matrix), values, count), values @ matrix.T)


@pytest.mark.parametrize("count", COUNTS)
def test_truncation_never_wraps_and_has_no_bias(count):
    values, factor = in_range(1000, WIDTH) // 8, ONE - 33
    program = chain((WIDTH,), IDENTITY * ONE, IDENTITY * factor, IDENTITY)
    exact = result(chain((WIDTH,), IDENTITY * ONE, IDENTITY), values, count)
    # The seeds are fixed, so the first product rounds alike in both runs.
    error = result(program, values, count) - exact * (factor / ONE)
    assert np.abs(error).max() <= (count + 1) / 2
    assert abs(error.mean()) < 0.02


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("side", [2, 3, 5])
def test_maximum_is_exact_between_opposite_limits(count, side):
    values = in_range(100, side, 1, WIDTH)
    program = chain((WIDTH, side, 1), Max(axis=0, windows=(tuple(range(side)),)), IDENTITY)
    assert np.array_equal(result(program, values, count), values.max((1, 2)))


@pytest.mark.parametrize("count", COUNTS)
def test_mean_does_not_overflow_at_the_limits(count):
    values = in_range(300, 1, 3, WIDTH).clip(8 - LIMIT, LIMIT - 8)
    program = chain((WIDTH, 1, 3), Mean(axis=1, windows=((0, 1, 2),), divisors=(3,)), IDENTITY)
    assert np.abs(result(program, values, count) - values.mean((1, 2))).max() <= count / 2 + 3 / 4


class Coalition:
    """What all parties but the `victim` receive and open.

    Their own masks are made zero, since they could subtract them anyway. So is the victim's mask `zeroed`.
    """

    def __init__(self, monkeypatch, victim):
        self.zeroed, self.received, self.opened, self.draws = None, [], [], Counter()
        create, draw, receive, reveal = Stream.__init__, Stream.draw, Channel.receive_array, Shareholder.open
        sit, seated = Shareholder.__init__, threading.local()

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
        monkeypatch.setattr(Shareholder, "__init__", sat)
        monkeypatch.setattr(Shareholder, "open", lambda *arguments: seen(reveal(*arguments), self.opened))
        monkeypatch.setattr(Channel, "receive_array", received)

    def watch(self, count, value, weight, layers=(), batches=1):
        for record in (self.received, self.opened, self.draws):
            record.clear()
        program = chain((WIDTH,), IDENTITY * weight, *(layers or [Relu()]), IDENTITY * weight, IDENTITY[:1])
        run(program, np.full((512, WIDTH), value), count, batches)
        view = self.received + self.opened
        # The last rounds of a softmax compare too few values to judge alone.
        short = [array.ravel().view(np.uint8) for array in self.received if array.nbytes < 1024]
        return [array for array in view if array.nbytes >= 1024] + ([np.hstack(short)] if short else [])


SECRETS = [(0, 0), (RANGE - 9, ONE), (9 - LIMIT, ONE), (1, -1)]


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("victim", [ASKER, OWNER])
@pytest.mark.parametrize(("value", "weight"), SECRETS)
def test_all_that_the_others_see_looks_uniform_whatever_the_secret(monkeypatch, count, victim, value, weight):
    view = Coalition(monkeypatch, victim).watch(count, value, weight)
    assert len(view) >= 16
    assert all(looks_uniform(array.tobytes()) for array in view)


@pytest.mark.parametrize("victim", [ASKER, OWNER])
def test_what_the_others_see_of_a_transformer_s_layers_looks_uniform(monkeypatch, victim):
    layers = [SmoothRelu(kind="gelu"), Multiply(), Softmax(), UnitLength(centred=True)]
    view = Coalition(monkeypatch, victim).watch(2, 2**16, ONE, layers)
    assert len(view) >= 140
    assert all(looks_uniform(array.tobytes()) for array in view)


@pytest.mark.parametrize(("count", "layer"), [(2, SmoothRelu(kind="gelu")), (2, Multiply()), (3, Relu())])
@pytest.mark.parametrize("victim", [ASKER, OWNER])
def test_zeroing_any_one_mask_of_the_layers_shows(monkeypatch, count, layer, victim):
    monkeypatch.setattr(Guard, "reveal", lambda *_: None)  # test_guard.py judges what that opens.
    monkeypatch.setattr(Guard, "deal", lambda *_, **__: None)
    coalition = Coalition(monkeypatch, victim)
    coalition.watch(count, 0, 0, [layer])
    masks = max(coalition.draws.values())
    assert masks >= 7
    for coalition.zeroed in range(masks):
        assert not all(looks_uniform(array.tobytes()) for array in coalition.watch(count, 0, 0, [layer]))


@pytest.mark.parametrize("victim", [ASKER, OWNER])
def test_no_mask_is_used_twice(monkeypatch, victim):
    coalition = Coalition(monkeypatch, victim)
    coalition.watch(2, 0, 0, batches=3)
    # The secrets are all zero, so a mask used twice would show as the same words received twice.
    words = np.concatenate([array.ravel().view(np.uint64) for array in coalition.received])
    flags = 3 * 512 * (victim == OWNER)  # The asker gets two shares of each image's flag, which is zero.
    assert len(np.unique(words)) == len(words) - flags > 100_000


@pytest.mark.parametrize("count", COUNTS)
def test_only_the_asker_gets_the_output(count):
    results = run(chain((WIDTH,), IDENTITY), np.zeros((100, WIDTH)), count)
    assert not results[ASKER].any()
    assert looks_uniform(np.sum(results[1:], 0).tobytes())


def test_the_dealer_runs_only_so_far_ahead_of_the_asker(monkeypatch):
    monkeypatch.setattr(randomness, "LEAD_BYTES", randomness.RECEIPT_BYTES)
    portion, dealt, leads = np.zeros(randomness.RECEIPT_BYTES // 4, np.uint32), [], []

    def deal(supply):
        for _ in range(6):
            supply.deal(portion)
            dealt.append(None)

    def act(party):
        for used in range(6 * (party.position == ASKER)):
            time.sleep(0.03)
            leads.append(len(dealt) - used)
            party.dealt(portion.shape)

    play(2, act, deal)
    assert max(leads) <= 2
