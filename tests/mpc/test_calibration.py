import numpy as np
import pytest
import torch
from torch import nn

from fedward_core.errors import ModelError
from fedward_core.mpc import calibration
from fedward_core.mpc.fixed_point import MAX_FEATURE, MAX_FEATURE_RMS, MAX_PIXEL
from fedward_core.mpc.program import clamp
from fedward_core.mpc.tracing import calibrate
from tests.support.mpc import encrypted_logits

WIDTH = 64


def perceptron(first=1.0, last=1.0, seed=0):
    torch.manual_seed(seed)
    module = nn.Sequential(nn.Linear(WIDTH, 32), nn.ReLU(), nn.Linear(32, 4)).requires_grad_(False)
    module[0].weight *= first
    module[0].bias *= first
    module[2].weight *= last
    return module


def error_of(module, inputs, seen=None):
    logits = encrypted_logits(calibrate(module, inputs.shape[1:]), inputs)
    return np.abs(logits - module(torch.tensor(inputs if seen is None else seen)).numpy()).max()


@pytest.mark.parametrize("factor", [1e-6, 1.0, 1e9])
def test_a_model_of_any_inner_size_is_rescaled(factor):
    inputs = np.random.default_rng(0).normal(size=(50, WIDTH)).astype(np.float32)
    assert error_of(perceptron(factor, 1 / factor), inputs) < 1e-3


@pytest.mark.parametrize("margin", [calibration.MARGIN, 1])
def test_the_first_layer_holds_inputs_aimed_at_its_weights_whatever_the_margin(monkeypatch, margin):
    monkeypatch.setattr(calibration, "MARGIN", margin)
    module = perceptron(first=100, last=0.01)
    aimed = MAX_FEATURE_RMS * module[0].weight.sign().numpy()
    assert error_of(module, aimed) < 1e-3


def test_wild_inputs_are_clamped():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3)).requires_grad_(
        False
    )
    inputs = np.random.default_rng(0).normal(0, 1e30, (5, 3, 4, 4)).astype(np.float32)
    assert error_of(module, inputs, seen=np.sign(inputs) * np.float32(MAX_PIXEL)) < 1e-3
    assert np.allclose(clamp(np.full((1, WIDTH), 1e30, np.float32)), MAX_FEATURE_RMS)
    assert clamp(np.eye(1, 4096) * 1e30).max() == MAX_FEATURE


def test_what_others_learn_does_not_depend_on_the_weights():
    first, second = (calibrate(module, (WIDTH,)) for module in (perceptron(), perceptron(1e5, 1e-4, seed=1)))
    assert first.structure.model_dump_json() == second.structure.model_dump_json()
    assert "array" not in repr(first)


@pytest.mark.parametrize(
    ("first", "last", "reason"),
    [(np.nan, 1, "not finite"), (1e30, 1e30, "not finite"), (1e4, 1e4, "outputs are too large")],
)
def test_a_model_that_does_not_fit_is_refused(first, last, reason):
    with pytest.raises(ModelError, match=reason):
        calibrate(perceptron(first, last), (WIDTH,))


def test_a_model_that_would_lose_precision_is_refused():
    module = perceptron().append(nn.Linear(4, 4))
    module[0].weight[0] *= 1e6
    module[2].weight[:, 0] = 0
    with pytest.raises(ModelError, match="would be off by"):
        calibrate(module, (WIDTH,))


def test_a_trace_that_differs_from_the_module_is_refused():
    class ChangesAView(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            y.view(-1, 16).relu_()
            return y

    with pytest.raises(ModelError, match="would be off by"):
        calibrate(ChangesAView(WIDTH, 16), (WIDTH,))
