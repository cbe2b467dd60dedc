import hashlib
import importlib
import runpy
import socket
from urllib.error import URLError

import pytest
import safetensors.torch
import torch

from fedward.export.folder import write_model
from fedward_core.errors import ModelError
from fedward_core.models.bodies import load_body
from fedward_core.models.classifier import build
from fedward_core.settings import ModelSettings
from tests.support.manual import blocks_in


def body(name, folder=None, seed=0, **settings):
    return load_body(ModelSettings(name=name, **settings), seed, folder)


def stored(folder, content):
    digest = hashlib.sha256(content).hexdigest()
    (folder / f"{digest}.safetensors").write_bytes(content)
    return digest


@pytest.mark.parametrize(
    "name",
    ["hf-hub:x", "../x/y", "local-dir:/models/x", "resnet18.x", ""],
)
def test_only_names_in_the_registry_reach_timm(name, monkeypatch):
    monkeypatch.setattr("timm.create_model", lambda *_, **__: pytest.fail("reached timm"))
    with pytest.raises(ModelError, match="is not a model"):
        body(name, pretrained=True)


@pytest.mark.parametrize(("typed", "meant"), [("ResNet18", "resnet18"), ("alex-net", "alexnet")])
def test_unknown_name_suggests_the_nearest(typed, meant):
    with pytest.raises(ModelError, match=f'Did you mean "{meant}"'):
        body(typed)


def test_failed_download_has_a_deadline_names_the_override_and_never_falls_back(tmp_path, monkeypatch):
    deadlines = []

    def unreachable(*_, **__):
        deadlines.append(socket.getdefaulttimeout())
        raise URLError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr("torch.hub.download_url_to_file", unreachable)
    with pytest.raises(ModelError, match=r"no route.*pretrained=false"):
        body("alexnet", pretrained=True, image_size=64)
    assert deadlines == [60]
    assert socket.getdefaulttimeout() is None


def test_alexnet_takes_torchvisions_published_weights(tmp_path, monkeypatch):
    from torchvision.models import AlexNet

    with torch.device("meta"):
        published = {key: values.shape for key, values in AlexNet().state_dict().items()}
    weights = {key: torch.tensor(2.0**-10).expand(shape) for key, shape in published.items()}
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(
        "torch.hub.download_url_to_file", lambda _url, path, _digest: torch.save(weights, path)
    )
    loaded = body("alexnet", pretrained=True, image_size=64)
    assert loaded.width == 4096
    assert loaded.pin.sha256 == hashlib.sha256(loaded.file.read_bytes()).hexdigest()
    assert all((parameter == 2.0**-10).all() for parameter in loaded.module.parameters())


def test_model_without_published_weights_refuses_pretrained():
    with pytest.raises(ModelError, match="pretrained=false"):
        body("net", pretrained=True)


def test_local_weights_are_loaded_and_fitted_to_the_image_size(tmp_path):
    import timm

    source = timm.create_model("test_vit")
    digest = stored(tmp_path, safetensors.torch.save(source.state_dict()))
    loaded = body("test_vit", tmp_path, weights_sha256=digest, image_size=32).module
    assert loaded.blocks[0].attn.qkv.weight.equal(source.blocks[0].attn.qkv.weight)
    assert loaded.pos_embed.shape[1] == 5


def test_missing_altered_or_foreign_local_weights_are_refused(tmp_path):
    source = body("lenet", seed=1).module.state_dict()
    content = safetensors.torch.save(source)
    digest = stored(tmp_path, content)
    assert body("lenet", tmp_path, weights_sha256=digest).module[0][0].weight.equal(source["0.0.weight"])
    for name in ("net", "test_resnet"):
        with pytest.raises(ModelError, match="this architecture's weights"):
            body(name, tmp_path, weights_sha256=digest)
    with pytest.raises(ModelError, match="not a safetensors file"):
        body("lenet", tmp_path, weights_sha256=stored(tmp_path, b"something else"))
    with pytest.raises(ModelError, match="missing"):
        body("lenet", weights_sha256=digest)
    (tmp_path / f"{digest}.safetensors").write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(ModelError, match="digest"):
        body("lenet", tmp_path, weights_sha256=digest)


def test_the_manuals_own_architecture_takes_local_weights_and_is_exported(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text(
        next(b for b in blocks_in("docs/extending.md") if "my_resnet" in b)
    )
    monkeypatch.syspath_prepend(tmp_path)
    source = importlib.import_module("my_models").my_resnet()
    digest = stored(tmp_path, safetensors.torch.save(source.state_dict()))
    settings = ModelSettings(name="my_resnet", weights_sha256=digest)
    model = build(settings, 3, 0, private_training=True, weights_folder=tmp_path)
    assert model.private.body.conv1.weight.equal(source.conv1.weight)
    write_model(tmp_path, model)
    (tmp_path / "config.json").write_text('{"classes": [], "priors": []}')
    assert "import my_models" in (tmp_path / "model.py").read_text()
    images = torch.ones(1, 3, 28, 28)
    assert runpy.run_path(tmp_path / "model.py")["load"]()(images).equal(model(images))
