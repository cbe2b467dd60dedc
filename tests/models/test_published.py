import runpy
import shutil

import pytest
import timm
import torch

from clients.policy import Policy
from fedward.export.folder import write_model
from fedward_core.errors import ModelError
from fedward_core.models import bodies, features
from fedward_core.models.classifier import build
from fedward_core.models.features import FeatureExtractor
from fedward_core.models.pinning import copy_weights, pin_models, pinned
from fedward_core.models.published import download_hosts
from fedward_core.settings import ModelSettings
from tests.support.examples import awaken
from tests.support.hub import FakeHub
from tests.support.plans import plan_of

NAME = "test_vit.r160_in1k"
FROZEN = ModelSettings(name=NAME, pretrained=True, image_size=32, train="head")
RECIPE = {"feature_blocks": None, "pooling": ("mean", "focus")}
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    return FakeHub(tmp_path, monkeypatch)


def publish(hub):
    return hub.publish(f"timm/{NAME}", timm.create_model(NAME).state_dict())


def named(name, **settings):
    return FROZEN.model_copy(update={"name": name, **RECIPE, **settings})


def test_plan_keeps_its_weights_when_upstream_changes_and_a_new_plan_gets_another_cache(hub):
    digest = publish(hub)
    old = pinned(FROZEN, None)
    first = FeatureExtractor(old, 0, None)
    expected = first(IMAGES)
    newer = publish(hub)
    shutil.rmtree(hub.cache)
    new = pinned(FROZEN, None)
    assert (old.pin.sha256, new.pin.sha256) == (digest, newer)
    assert FeatureExtractor(new, 0, None).identity != first.identity
    again = FeatureExtractor(old, 0, None)
    assert again.identity == first.identity
    assert again(IMAGES).equal(expected)


@pytest.mark.parametrize("train", ["head", "all"])
def test_altered_weights_are_refused(hub, train):
    publish(hub)
    settings = pinned(FROZEN.model_copy(update={"train": train}), None)
    (file,) = hub.cache.rglob("model.safetensors")
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    with pytest.raises(ModelError, match="does not hold the weights that the plan pins"):
        build(settings, 2, 0, private_training=True)


def test_pin_cannot_lead_away_from_the_name(hub):
    publish(hub)
    pin = pinned(FROZEN, None).pin.model_copy(update={"source": "someone/else"})
    with pytest.raises(ModelError, match="not where"):
        FeatureExtractor(FROZEN.model_copy(update={"pin": pin}), 0, None)


def test_cached_weights_need_no_connection_and_a_known_backbone_is_not_even_loaded(hub, monkeypatch):
    publish(hub)
    settings = pinned(named(NAME), None)
    hub.reachable = False
    assert bodies.load_body(FROZEN, 0, None).pin == settings.pin
    assert settings.feature_blocks == (4, 5)
    monkeypatch.setattr(features, "load_body", lambda *_: pytest.fail("loaded"))
    assert pinned(named(NAME), None) == settings
    assert build(settings, 2, 0, private_training=True).input_shape == (4 * 64,)


def test_site_that_was_handed_the_weights_contacts_nobody(hub, tmp_path):
    digest = publish(hub)
    plan = pin_models(plan_of(f"model.name={NAME}", "model.pretrained=true", "model.image_size=32"), tmp_path)
    copy_weights(plan, tmp_path / "weights")
    shutil.rmtree(hub.cache)
    hub.reachable = False
    assert bodies.load_body(plan.settings.model, 0, tmp_path / "weights").file.stem == digest
    Policy(allowed_hosts=("huggingface.co",)).check(plan, plan.members[0])


def test_failed_download_names_the_override_and_never_falls_back(hub):
    hub.reachable = False
    with pytest.raises(ModelError, match=r"no route.*pretrained=false"):
        bodies.load_body(FROZEN, 0, None)


def test_hosts_are_those_of_the_download(monkeypatch):
    def hosts(name, **settings):
        return download_hosts(ModelSettings(name=name, pretrained=True, **settings))

    monkeypatch.delenv("HF_ENDPOINT", raising=False)
    assert hosts("resnet18") == hosts("facebook/dinov2-small") == {"huggingface.co", "*.hf.co"}
    assert hosts("alexnet") == {"download.pytorch.org"}
    assert hosts("resnet18", weights_sha256="0" * 64) == set()
    config = timm.models.PretrainedCfg(url="https://github.com/someone/releases/weights.pth")
    with monkeypatch.context() as patch:
        patch.setattr(timm.models, "get_pretrained_cfg", lambda _: config)
        assert hosts("resnet18") == {"github.com", "*.githubusercontent.com"}
    monkeypatch.setenv("HF_ENDPOINT", "https://mirror.example.org")
    assert hosts("resnet18") == {"mirror.example.org"}


def timm_model(hub):
    source = timm.create_model("test_vit", depth=2, num_classes=0, img_size=32)
    config = {
        "architecture": "test_vit",
        "model_args": {"depth": 2, "checkpoint_path": "/elsewhere.pth"},
        "pretrained_cfg": {"mean": [0.1] * 3, "fixed_input_size": True, "url": "https://hub.invalid/x.pth"},
    }
    hub.publish("lab/model", source.state_dict(), config=config)
    return source


def transformers_model(hub):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    vision = sizes | {"image_size": 32, "patch_size": 8}
    source = transformers.CLIPModel(transformers.CLIPConfig(text_config=sizes, vision_config=vision)).eval()
    config = source.config.to_dict() | {"attn_implementation": "someone/kernel"}
    hub.publish(
        "lab/model", source.state_dict(), config=config, preprocessor_config={"image_mean": [0.1] * 3}
    )
    return lambda images: source.vision_model(images).pooler_output


def open_clip_model(hub):
    import open_clip

    vision = {"image_size": 32, "patch_size": 8, "width": 16, "head_width": 8, "layers": 2}
    text = {"context_length": 4, "vocab_size": 9, "width": 8, "heads": 1, "layers": 1}
    config = {"embed_dim": 8, "vision_cfg": vision, "text_cfg": text}
    source = open_clip.CLIP(**config).eval()
    described = {"model_cfg": config, "preprocess_cfg": {"mean": [0.1] * 3}}
    hub.publish("lab/model", source.state_dict(), "open_clip_model.safetensors", open_clip_config=described)
    return source.encode_image


@pytest.mark.parametrize(
    "library",
    [
        timm_model,
        *(pytest.param(each, marks=pytest.mark.slow) for each in (transformers_model, open_clip_model)),
    ],
)
def test_backbone_is_built_from_its_repositorys_name_alone_and_exported(hub, library, tmp_path):
    reference = library(hub)
    settings = pinned(named("hf-hub:lab/model"), None)
    hub.reachable = False
    model = awaken(build(settings, 3, 0, private_training=True))
    assert model.mean == (0.1, 0.1, 0.1)
    torch.testing.assert_close(model.backbone.load()(IMAGES), reference(IMAGES))
    write_model(tmp_path, model)
    (tmp_path / "config.json").write_text('{"classes": [], "priors": []}')
    torch.testing.assert_close(runpy.run_path(tmp_path / "model.py")["load"]()(IMAGES), model(IMAGES))


@pytest.mark.parametrize(
    ("file", "config", "message"),
    [
        ("pytorch_model.bin", {"architecture": "test_vit"}, "has no model.safetensors"),
        ("model.safetensors", {"architecture": "local-dir:/models"}, "this timm lacks"),
        ("model.safetensors", {"architecture": "test_resnet"}, "Missing key"),
        ("model.safetensors", {"model_type": "vit", "auto_map": {"AutoModel": "code.Model"}}, "never runs"),
        ("model.safetensors", {}, "no config of timm"),
    ],
)
def test_repository_with_pickles_code_or_other_weights_is_refused(hub, file, config, message):
    hub.publish("lab/model", {"weight": torch.ones(1)}, file, config=config)
    with pytest.raises(ModelError, match=message):
        pinned(named("lab/model"), None)
