import pytest
import torch

from fedward_core.errors import ModelError
from fedward_core.models.features import KNOWN_VITS
from tests.support.examples import model_of

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
TINY = next(iter(KNOWN_VITS))


def backbone(name="test_vit", **settings):
    return model_of(name, train="head", image_size=32, **settings).backbone


@pytest.mark.parametrize("name", KNOWN_VITS)
def test_what_is_assumed_of_known_vits_is_what_timm_says(name):
    import timm

    lazy = backbone(name)
    with torch.device("meta"):
        real = timm.create_model(name)
    assert lazy.body is None
    assert lazy.width == 2 * real.num_features
    assert (lazy.mean, lazy.std) == (real.pretrained_cfg["mean"], real.pretrained_cfg["std"])


def test_lazy_backbone_is_part_of_the_state_and_keeps_its_identity():
    source, target = backbone(TINY), backbone(TINY, seed=1)
    identity = source.identity
    target.load_state_dict(source.state_dict())
    assert target(IMAGES).equal(source(IMAGES))
    assert source.identity == identity


def test_vit_features_are_normed_class_and_mean_patch_tokens_of_the_tapped_blocks():
    extractor = backbone(feature_blocks=(2, -1))
    outputs = []
    for index in (2, 5):
        extractor.body.blocks[index].register_forward_hook(lambda *call: outputs.append(call[2]))
    features = extractor(IMAGES)
    normed = [extractor.body.norm(tokens) for tokens in outputs]
    expected = torch.cat([part for tokens in normed for part in (tokens[:, 0], tokens[:, 1:].mean(1))], 1)
    assert torch.allclose(features, expected / expected.norm(dim=1, keepdim=True), atol=1e-6)


@pytest.mark.parametrize(("views", "same"), [(1, [False, False]), (2, [False, True]), (4, [True, True])])
def test_views_make_features_blind_to_flips(views, same):
    extractor = backbone("lenet", views=views)
    assert [extractor(IMAGES.flip(axis)).allclose(extractor(IMAGES), atol=1e-6) for axis in (2, 3)] == same


def test_backbone_stays_frozen_in_training_mode():
    model = model_of("mini_resnet", private=False, train="head").train()
    assert not any(layer.training for layer in model.backbone.modules())
    assert not any(parameter.requires_grad for parameter in model.backbone.parameters())


@pytest.mark.parametrize(
    ("name", "blocks"), [("test_vit", (6,)), ("test_vit", (5, -1)), (TINY, ()), ("lenet", (0,))]
)
def test_impossible_taps_are_refused(name, blocks):
    with pytest.raises(ModelError, match="feature_blocks"):
        backbone(name, feature_blocks=blocks)


def test_focus_averages_the_patch_tokens_around_the_middle():
    wide, narrow, plain = backbone(focus=10), backbone(focus=0.05), backbone()
    side = plain.settings.image_size
    images = torch.randn(2, 3, side, side, generator=torch.Generator().manual_seed(0))
    ((patches, _),) = plain.load().forward_intermediates(
        images, indices=1, norm=True, return_prefix_tokens=True, intermediates_only=True
    )
    cells = patches.shape[-1]
    middle = slice((cells - 1) // 2, cells // 2 + 1)
    for extractor, pooled in ((wide, patches), (narrow, patches[:, :, middle, middle])):
        expected = torch.nn.functional.normalize(pooled.mean((2, 3)))
        torch.testing.assert_close(extractor(images), expected, atol=1e-3, rtol=0)
    assert (wide.width * 2, len({wide.identity, narrow.identity, plain.identity})) == (plain.width, 3)
