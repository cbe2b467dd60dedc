import hashlib

import numpy as np
import pytest
import torch
from torch import nn

from fedward_core.errors import ModelError, RangeError
from fedward_core.models.checks import check_patient_gradients
from fedward_core.models.partial import Adapted, add_adapters, train_last_blocks
from fedward_core.settings import ModelSettings
from tests.support.examples import awaken, model_of, with_network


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
    assert all(map(torch.equal, model.buffers(), before, strict=True))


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


@pytest.mark.parametrize(
    ("name", "last_two"),
    [
        ("densenet121", ["features.denseblock4.denselayer15.", "features.denseblock4.denselayer16."]),
        ("inception_v3", ["Mixed_7b.", "Mixed_7c."]),
        ("regnety_002", ["s4.b6.", "s4.b7."]),
    ],
)
def test_last_blocks_are_found_where_they_are_named_and_not_numbered(name, last_two):
    import timm

    with torch.device("meta"):
        body = timm.create_model(name, num_classes=0)
    train_last_blocks(body, ModelSettings(name=name, last_blocks=2))
    trained = {name for name, parameter in body.named_parameters() if parameter.requires_grad}
    expected = (*last_two, "features.norm5.")
    assert trained == {name for name, _ in body.named_parameters() if name.startswith(expected)}


@pytest.mark.parametrize("name", ["eva02_tiny_patch14_224", "beit_base_patch16_224"])
def test_lora_trains_in_a_body_that_reads_a_layers_weight(name):
    import timm

    body = timm.create_model(name, num_classes=0, img_size=32, patch_size=16, depth=1, embed_dim=24)
    add_adapters(body, ModelSettings(), torch.Generator().manual_seed(0))
    model = with_network(torch.nn.Upsample(32), body, nn.Linear(24, 4))
    check_patient_gradients(model)
    body(images(32))[:, 0].sum().backward()
    assert body.blocks[0].attn.qkv.up.weight.grad.any()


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
