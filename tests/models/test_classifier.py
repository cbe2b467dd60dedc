import hashlib

import numpy as np
import pytest
import torch
from torch import nn

from fedward_core.errors import ModelError, RangeError
from fedward_core.models.partial import Adapted
from tests.support.examples import awaken, model_of


def images(side, count=2):
    return torch.randn(count, 3, side, side, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", ["net", "test_vit"])
def test_seed_fixes_the_weights_and_leaves_the_global_generator_alone(name):
    state = torch.get_rng_state()
    first = model_of(name, image_size=32).vector()
    assert torch.get_rng_state().equal(state)
    torch.rand(3)
    assert np.array_equal(model_of(name, image_size=32).vector(), first)
    assert not np.array_equal(model_of(name, image_size=32, seed=1).vector(), first)


def test_small_models_start_from_the_same_bits_on_every_machine():
    assert hashlib.sha256(model_of("lenet").vector().tobytes()).hexdigest()[:16] == "a144090a29b5b3a3"


@pytest.mark.parametrize("side", [16, 17, 28, 45, 100])
@pytest.mark.parametrize("name", ["net", "lenet", "mini_resnet"])
def test_small_models_take_any_image_size(name, side):
    assert model_of(name, image_size=side)(images(side)).shape == (2, 4)


def test_vector_holds_trainable_parameters_then_live_statistics():
    model = model_of("net", private=False)
    assert (model.parameter_count, model.statistic_count) == (234_580, 2 * (16 + 16 + 64 + 64 + 64))
    values = np.arange(model.parameter_count + model.statistic_count, dtype=np.float32)
    model.load_vector(values)
    assert np.array_equal(model.vector(), values)
    assert model.private.body[4][1].running_var[-1] == values[-1]


def test_frozen_layers_keep_their_statistics_and_stay_out_of_the_vector():
    model = model_of("net", private=False, train="last", last_blocks=3).train()
    assert model.statistic_count == 2 * 64
    model(images(28))
    assert [bool(block[1].running_mean.any()) for block in model.private.body[:5]] == [False] * 4 + [True]


@pytest.mark.parametrize("name", ["net", "test_resnet"])
def test_private_training_freezes_statistics_in_every_mode(name):
    model = model_of(name)
    before = [values.clone() for values in model.buffers()]
    model.train()(images(28))
    model.private.train()(images(28))
    assert model.statistic_count == 0
    assert all(map(torch.equal, model.buffers(), before))


def test_averaged_variance_below_zero_gives_no_nan():
    model = model_of("mini_resnet", private=False)
    vector = model.vector()
    vector[model.parameter_count :] = -1e-3
    model.load_vector(vector)
    assert model(images(28)).isfinite().all()


def test_wrong_or_broken_vector_is_refused():
    model = model_of("lenet")
    with pytest.raises(ModelError, match="22884 values"):
        model.load_vector(np.zeros(5))
    with pytest.raises(RangeError):
        model.load_vector(np.full(22884, np.nan))


@pytest.mark.parametrize("name", ["net", "test_resnet", "test_vit"])
def test_lora_starts_as_the_plain_model_and_merges_for_encryption(name):
    plain, model = (model_of(name, image_size=32, train=scope) for scope in ("all", "lora"))
    batch = images(32)
    assert model.private.body(batch).equal(plain.private.body(batch))
    assert model.parameter_count < plain.parameter_count / 4
    before = awaken(model).vector()
    merged = model.for_encryption()
    assert not any(isinstance(layer, Adapted) or layer.training for layer in merged.modules())
    traced = merged if "vit" in name else torch.fx.symbolic_trace(merged)
    assert torch.allclose(traced(batch), model(batch), atol=1e-4)
    assert np.array_equal(model.vector(), before)


def test_last_blocks_of_a_vit_come_with_its_final_norm_and_the_head():
    trained = model_of("test_vit", image_size=32, train="last", last_blocks=1).private.trainable()
    assert all(name.startswith(("body.blocks.5.", "body.norm.", "head.")) for name in trained)
    assert "body.norm.weight" in trained
    with pytest.raises(ModelError, match="has 6 blocks"):
        model_of("test_vit", image_size=32, train="last", last_blocks=7)


def test_fedvitbloc_head_has_the_papers_layers():
    head = model_of("test_vit", image_size=32, head="fedvitbloc").private.head
    kinds = [type(layer) for layer in head if not isinstance(layer, nn.ReLU)]
    assert kinds == [nn.Unflatten, nn.Conv2d, nn.MaxPool2d, nn.Flatten, nn.Linear, nn.Linear, nn.Linear]


def test_head_on_frozen_features_starts_at_zero_and_centres_them():
    model = model_of("lenet", train="head", centre=True)
    assert not model.vector().any()
    features = awaken(model).backbone(images(28, 5))
    model.set_centre(features.mean(0).numpy())
    centred = features - features.mean(0)
    expected = model.private.head(
        torch.cat([centred / centred.norm(dim=1, keepdim=True), torch.full((len(centred), 1), 0.1)], dim=1)
    )
    assert torch.allclose(model(images(28, 5)), expected, atol=1e-6)
    with pytest.raises(ModelError, match=r"model\.centre"):
        model_of("lenet", train="head").set_centre(np.zeros(128))
