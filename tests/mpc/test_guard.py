import numpy as np
import pytest
import torch
from torch import nn

from fedward_core.errors import ModelError
from fedward_core.mpc import calibration
from fedward_core.mpc.fixed_point import LIMIT, MAX_PIXEL, RANGE, WEIGHT_BITS
from fedward_core.mpc.guard import Guard
from fedward_core.mpc.layers import Add, MatMul, Multiply, UnitLength
from fedward_core.mpc.messages import ASKER, MAX_PARTIES
from fedward_core.mpc.tracing import calibrate
from fedward_core.mpc.wire import Channel
from tests.support.mpc import chain, encrypted_logits, looks_uniform, play, run

IDENTITY = np.eye(4, dtype=np.int64)
ONE = 2**WEIGHT_BITS


def revealed(values, dtype, count):
    """The asker's words for images of one watched value each, whose one logit is zero."""
    shares = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (count, len(values), 1), dtype)
    shares[0] += values[:, None].astype(dtype) - shares.sum(0, dtype)

    def guard_of(share):
        guard = Guard()
        guard.watch(share)
        return guard

    return play(
        count,
        lambda party: guard_of(shares[party.position]).reveal(party, np.zeros((len(values), 1), np.uint64)),
        lambda supply: guard_of(np.zeros_like(shares[0])).deal(supply, len(values), 1),
    )[ASKER]


@pytest.mark.parametrize("count", [2, 3, MAX_PARTIES])
@pytest.mark.parametrize(("dtype", "unit"), [(np.uint32, 1), (np.uint64, ONE)])
def test_every_value_near_the_limit_or_beyond_is_flagged_and_no_small_one(count, dtype, unit):
    random, largest = np.random.default_rng(count), np.iinfo(dtype).max // 2
    safe = int(RANGE * (1 - (count + 2) / 32)) * unit
    small = np.concatenate([np.tile([-safe, 0, safe], 30), random.integers(-safe, safe, 110)])
    edge = int(0.9 * LIMIT) * unit
    large = np.concatenate(
        [np.full(100, edge), random.integers(edge, largest, 200) >> random.integers(0, 8, 200)]
    )
    large = np.maximum(large, edge) * random.choice([-1, 1], 300)
    words = revealed(np.concatenate([small, large]), dtype, count)
    assert not words[:200].any()
    assert words[200:, 0].all()


def test_a_flagged_image_shows_the_asker_nothing_but_the_flag():
    words = revealed(np.full(256, LIMIT), np.uint32, 2)
    assert all(looks_uniform(column.tobytes()) for column in words.T)
    assert len(np.unique(words)) == words.size


def test_the_traffic_is_the_same_whether_or_not_an_image_is_flagged(monkeypatch):
    sent, send = [], Channel._seal
    monkeypatch.setattr(
        Channel, "_seal", lambda to, content: (sent.append((to._route, len(content))), send(to, content))
    )

    def traffic(value):
        sent.clear()
        words = run(chain((4,), IDENTITY * ONE, IDENTITY * ONE * 16, IDENTITY), np.full((3, 4), value))
        return words[ASKER][:, 0].all(), sorted(sent, key=lambda frame: frame[0])

    (calm, quiet), (flagged, loud) = traffic(1), traffic(RANGE)
    assert (calm, flagged) == (False, True)
    assert quiet == loud


@pytest.mark.parametrize(
    ("layers", "fine", "beyond"),
    [
        ([IDENTITY * ONE * 256], [2**19, 0, 0, 0], [2**24, 0, 0, 0]),  # It would wrap to exactly zero.
        ([Add(), Add()], [2**25, 0, 0, 0], [0, 0, RANGE, 0]),
        ([Multiply()], [2**25, 0, 0, 0], [0, 2**28, 0, 0]),
        ([UnitLength(centred=True)], [2**20, 0, 0, 0], [2**20] * 4),  # Only rounding is left of it.
    ],
)
def test_each_layer_that_can_go_wrong_flags_that_image_alone(layers, fine, beyond):
    words = run(chain((4,), IDENTITY * ONE, *layers, IDENTITY), np.array([fine, beyond, fine]))[ASKER]
    assert (words[:, 0] != 0).tolist() == [False, True, False]


@pytest.mark.parametrize(("layer", "outputs"), [(MatMul(), 1), (UnitLength(centred=False), 256)])
def test_a_sum_of_squares_that_would_wrap_to_a_small_number_is_flagged(layer, outputs):
    program = chain((256,), np.eye(256, dtype=np.int64) * ONE, layer, np.ones((1, outputs), np.int64))
    words = run(program, np.array([[2**20] * 256, [2**28 + 2**4] * 256]))[ASKER]
    assert (words[:, 0] != 0).tolist() == [False, True]


def test_weights_that_could_wrap_the_spare_bits_are_scaled_down_or_refused():
    def model(between):
        module = nn.Sequential(nn.Linear(4, 2), between, nn.Linear(2, 1), between, nn.Linear(1, 2))
        module.requires_grad_(False)
        module[0].weight[1], module[0].bias[1] = module[0].weight[0], module[0].bias[0]
        module[2].weight[0] = torch.tensor([2048, -2048])  # They cancel on every input.
        return module

    with pytest.raises(ModelError, match="too large"):
        calibrate(model(nn.GELU()), (4,))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calibration, "TOLERANCE", 1)
        kernel = calibrate(model(nn.ReLU()), (4,)).weights[2].kernel.view(np.int64)
    assert 2**63 < float(np.abs(kernel).sum()) * LIMIT < 2**64


def test_inputs_found_by_gradient_ascent_are_answered_rightly_or_flagged(monkeypatch):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 32 * 32, 1))
    module.extend([nn.ReLU(), nn.Linear(1, 2)]).requires_grad_(False)
    module[3].weight *= 100
    module[5].weight /= 100
    image = torch.zeros(1, 3, 32, 32, requires_grad=True)
    for _ in range(8):
        (gradient,) = torch.autograd.grad(module[:4](image).sum(), image)
        image = (image + gradient.sign()).clamp(-MAX_PIXEL, MAX_PIXEL)
    images = torch.linspace(0, 1, 9).view(-1, 1, 1, 1) * image.detach()
    monkeypatch.setattr(calibration, "MARGIN", 2)
    program, expected = calibrate(module, (3, 32, 32)), module(images).numpy()

    logits = encrypted_logits(program, images.numpy())
    flagged = np.isnan(logits).all(1)
    assert flagged[[0, -1]].tolist() == [False, True]
    assert np.allclose(logits[~flagged], expected[~flagged], atol=1e-3)

    monkeypatch.setattr(Guard, "watch", lambda *_: None)
    assert np.abs(encrypted_logits(program, images.numpy()) - expected).max() > 1
