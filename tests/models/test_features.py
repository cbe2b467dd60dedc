import pytest
import torch

from fedward_core.errors import ModelError
from fedward_core.models.pinning import pinned
from fedward_core.settings import ModelSettings
from tests.support.examples import model_of

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def backbone(name="test_vit", **settings):
    return model_of(name, train="head", image_size=32, **settings).backbone


def test_identity_follows_the_weights_and_the_pooling():
    changes = [{}, {"seed": 1}, {"feature_blocks": (4,)}, {"pooling": ("mean",)}]
    assert len({backbone(**change).identity for change in changes}) == len(changes)
    assert backbone().identity == backbone(pooling=("class", "mean")).identity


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
    ("name", "blocks"), [("test_vit", (6,)), ("test_vit", (5, -1)), ("test_vit", ()), ("lenet", (0,))]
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


@pytest.mark.parametrize("name", ["mini_resnet", "test_resnet"])
def test_focus_counts_for_any_backbone_in_a_new_plan_and_stored_plans_keep_their_features(name):
    def issued(focus):
        settings = pinned(ModelSettings(name=name, train="head", image_size=64, focus=focus), None)
        return model_of(**settings.model_dump()).backbone

    images = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    assert issued(0.1).pooling.parts == ["focus"]
    if name == "mini_resnet":  # The other's last map has too few cells to have a middle.
        assert not issued(0.1)(images).allclose(issued(10)(images), atol=1e-4)
    assert backbone(name, focus=0.1)(IMAGES).equal(backbone(name)(IMAGES))


@pytest.mark.parametrize("name", ["test_vit", "test_vit3", "test_resnet", "test_mambaout", "lenet"])
def test_any_backbone_is_pooled_and_its_patches_shares_add_up_to_its_features(name):
    extractor = backbone(name, feature_blocks=None, pooling=("class", "mean", "focus"), views=2)
    shares = extractor.patch_features(IMAGES)
    assert shares.shape[1] == shares.shape[2] > 1
    torch.testing.assert_close(torch.nn.functional.normalize(shares.sum((1, 2))), extractor(IMAGES))


def test_backbone_that_mixes_images_is_refused(monkeypatch):
    monkeypatch.setattr(torch.nn.ReLU, "forward", lambda _, values: values + 1e-3 * values.mean(0))
    with pytest.raises(ModelError, match="depend on the other images"):
        backbone("lenet")
