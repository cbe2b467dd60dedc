import pytest
import torch
from torch import nn

from fedward_core.errors import ModelError
from fedward_core.models.checks import check_patient_gradients, check_trainable
from fedward_core.settings import ModelSettings
from fedward_core.training import samplers
from tests.support.examples import model_of, with_network

VIT = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"


def check(name, **settings):
    return check_trainable(ModelSettings(name=name, **settings), 4, private_training=True)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("net", {}),
        ("resnet18", {"image_size": 32}),
        (VIT, {"image_size": 32, "head": "fedvitbloc"}),
        (VIT, {"image_size": 32, "train": "head", "centre": True}),
        ("alexnet", {"image_size": 64, "train": "lora"}),
        ("test_nfnet", {"image_size": 32}),
        *(
            pytest.param(name, {"image_size": 64, "train": scope, "head": head}, marks=pytest.mark.slow)
            for name in ("net", "resnet18", "alexnet", VIT)
            for scope in ("all", "last", "lora", "head")
            for head in ("linear", "fedvitbloc")
        ),
    ],
    ids=str,
)
def test_named_models_can_be_trained_privately(name, settings):
    assert check(name, **settings) is None


@pytest.mark.parametrize(
    ("name", "settings", "remedy"),
    [
        ("alexnet", {"image_size": 28}, "image_size=28"),
        ("test_vit", {"image_size": 28}, "multiple of 16"),
        (VIT, {"image_size": 32, "train": "head", "weights_sha256": "0" * 64}, "missing"),
    ],
    ids=str,
)
def test_model_that_cannot_run_is_refused(name, settings, remedy):
    with pytest.raises(ModelError, match=remedy):
        check(name, **settings)


class Leak(nn.Module):
    def forward(self, values):
        return values + 1e-3 * values.mean(0)


class TokensFirst(nn.Linear):
    def forward(self, values):
        return super().forward(values.view(len(values), 96, 8).transpose(0, 1)).mean(0)


class Queries(nn.Linear):
    """Its input is a table with as many rows as a pass, and has nothing to do with the batch."""

    def forward(self, values):
        table = torch.linspace(-1, 1, 80 * 8).view(80, 8)
        return values[:, :80] @ super().forward(table)


@pytest.mark.parametrize(
    "mixer", [Leak(), nn.BatchNorm1d(768, affine=False, track_running_stats=False)], ids=str
)
def test_model_that_mixes_images_is_refused(mixer):
    class Unless(nn.Module):
        def forward(self, values):
            return mixer(values) if len(values) > 1 else values

    with pytest.raises(ModelError, match="depends on the others"):
        check_patient_gradients(with_network(nn.Flatten(), Unless(), nn.Linear(768, 4)))


@pytest.mark.parametrize("layer", [TokensFirst, Queries])
def test_model_whose_rows_are_not_images_is_refused(layer):
    with pytest.raises(ModelError, match="other gradients"):
        check_patient_gradients(with_network(nn.Flatten(), layer(8, 4)))


def test_wrong_gradient_rule_is_caught(monkeypatch):
    monkeypatch.setattr(samplers, "channel_sums", lambda maps: maps.mean((2, 3)))
    with pytest.raises(ModelError, match="other gradients"):
        check_patient_gradients(model_of("mini_resnet"))
