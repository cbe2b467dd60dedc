import json
import os
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from fedward import Run
from fedward.export import folder as exporting
from fedward.export.onnx_file import write_onnx
from fedward_core.data.generated import generate
from fedward_core.data.images import read_images
from fedward_core.errors import ModelError, StudyError
from fedward_core.guarantee import Guarantee
from fedward_core.inputs import input_for
from fedward_core.released import Released
from fedward_core.summary import FEDERATED
from fedward_core.training.hardware import FLOAT32_CPU, Hardware
from tests.support.hospitals import hospital_table
from tests.support.plans import plan_of
from tests.support.studies import ENSEMBLE, HEAD, JOINT, run_study

pytestmark = pytest.mark.xdist_group("export")

VIT = ("model.name=vit_tiny_patch16_224.augreg_in21k_ft_in1k", "model.image_size=32")
TINY = (
    "data.generated=60",
    "rounds=1",
    "partition.hospitals=1",
    "report.curve_points=0",
    "privacy.enabled=false",
)
TINY += ("training.deadline=60",)


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    """The joint study's recipe, on a small untrained ViT."""
    folder = tmp_path_factory.mktemp("recipe")
    overrides = (
        "model.feature_blocks=[0,2]",
        "model.focus=0.2",
        "model.views=4",
        "privacy.noise=coordinator",
        "privacy.epsilon=30",
        "rounds=3",
    )
    return Run(run_study(folder, *HEAD, *VIT, *overrides, f"data.path={hospital_table(folder, 300)}"))


@pytest.fixture(scope="module")
def exported(recipe):
    return recipe.export(recipe.folder.parent / "model")


@pytest.fixture
def images(tmp_path):
    paths = [tmp_path / f"{number:02}.jpg" for number in range(12)]
    for path, tile in zip(paths, generate(12, 5).images, strict=True):
        Image.fromarray(tile).resize((301, 263)).save(path)  # Large enough to be decoded at a smaller scale.
    return paths


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setattr(Hardware, "detect", lambda: FLOAT32_CPU)


def card_lines(folder, images):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL))
    return code.replace('[read("image.jpg")]', f"[read(path) for path in {list(map(str, images))}]")


def follow_the_card(folder, images):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        patch.setattr(sys, "dont_write_bytecode", True)
        try:
            exec(card_lines(folder, images), names := {})
        finally:
            sys.modules.pop("model", None)
    return names


def assert_matches_predict(run, folder, images):
    names, expected = follow_the_card(folder, images), run.predict(*images)
    assert expected.probabilities.std(axis=0).max() > 1e-3, "A model that ignores its input proves nothing."
    assert np.abs(names["probabilities"].numpy() - expected.probabilities).max() < 1e-4
    assert names["labels"] == expected.labels
    assert names["balanced_labels"] == run.predict(*images, balanced=True).labels
    return names


def test_the_cards_lines_match_predict_without_fedward(recipe, exported, images, float32):
    blocked = "import sys; sys.modules.update(dict.fromkeys(['fedward', 'fedward_core', 'clients']))"
    code = f"{blocked}\n{card_lines(exported, images)}\nprint(probabilities.tolist())"
    printed = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=exported)
    assert np.abs(json.loads(printed) - recipe.predict(*images).probabilities).max() < 1e-4
    assert_matches_predict(recipe, exported, images)


def test_features_in_bfloat16_stay_within_the_stated_tolerance(recipe, exported, images, monkeypatch):
    monkeypatch.setattr(Hardware, "detect", lambda: Hardware(torch.device("cpu"), torch.bfloat16))
    gap = np.abs(
        follow_the_card(exported, images)["probabilities"].numpy() - recipe.predict(*images).probabilities
    )
    assert 0 < gap.max() < 0.02


@pytest.mark.parametrize(
    "model",
    [
        pytest.param((*VIT, "model.train=lora"), id="lora"),
        pytest.param(("model.name=net", "model.head=fedvitbloc", "privacy.enabled=true"), id="net"),
        pytest.param((*HEAD, "model.name=test_resnet.r160_in1k", "model.views=2"), id="frozen-resnet"),
        pytest.param(
            (*HEAD, "model.name=alexnet", "model.image_size=64"), id="alexnet", marks=pytest.mark.slow
        ),
    ],
)
def test_other_architectures_match_predict(tmp_path, images, float32, model):
    run = Run(run_study(tmp_path, *JOINT, *TINY, *model))
    assert_matches_predict(run, run.export(tmp_path / "model"), images)


@pytest.mark.parametrize("vit", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_onnx_gives_the_same_outputs_and_names_no_path(request, tmp_path, images, float32, vit):
    run = (
        request.getfixturevalue("recipe")
        if vit
        else Run(run_study(tmp_path, *JOINT, *TINY, "model.name=mini_resnet"))
    )
    folder = run.export(tmp_path / "model", onnx=True)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    names = assert_matches_predict(run, folder, images)
    assert torch.from_numpy(names["logits"]).softmax(1).numpy() == pytest.approx(
        names["probabilities"].numpy(), abs=1e-4
    )
    content = (tmp_path / "model" / "model.onnx").read_bytes()
    assert str(tmp_path).encode() not in content
    assert b"site-packages" not in content


@pytest.mark.slow
def test_onnx_takes_any_batch_size_also_where_tracing_would_fix_it(tmp_path):
    class Counting(torch.nn.Module):
        def forward(self, images):
            rows = int(images.shape[0]) if torch.jit.is_tracing() else -1
            return images.reshape(rows, 12)

    run = write_onnx(Counting().eval(), torch.ones(2, 3, 2, 2), tmp_path / "model.onnx")
    assert run(torch.ones(5, 3, 2, 2)).shape == (5, 12)
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()


def test_an_ensemble_exports_the_sites_own_model_and_reports_its_weights(tmp_path):
    run = Run(run_study(tmp_path, *ENSEMBLE, "partition.hospitals=2", "rounds=1", "training.deadline=60"))
    folder = Run(run.folder, site=run.plan.members[1].name).export(tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    assert (config["hospitals"], config["released_test"]) == (["hospital-2"], None)
    assert config["ledger"]["model"] == run.summary.models["hospital-2"]
    assert "own model, not the ensemble" in (folder / "README.md").read_text()
    assert "Ensemble weights" in run.report().read_text()


@pytest.mark.parametrize(
    ("name", "mode", "orientation"),
    [
        ("a.jpg", "RGB", 6),
        ("a.jpg", "L", 5),
        ("a.jpg", "CMYK", 1),
        ("a.png", "RGBA", 3),
        ("a.png", "P", 1),
        ("a.tif", "RGB", 8),
    ],
)
def test_read_gives_the_pixels_that_training_saw(exported, tmp_path, name, mode, orientation):
    pixels = np.random.default_rng(0).integers(256, size=(203, 301, 4), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels if mode == "RGBA" else pixels[..., :3]).convert(mode).save(
        tmp_path / name, exif=exif
    )
    found = runpy.run_path(str(exported / "model.py"))["read"](tmp_path / name)
    assert np.array_equal(
        ((found / 2 + 0.5) * 255).round().permute(1, 2, 0), read_images([str(tmp_path / name)], 32)[0]
    )


def test_read_gives_a_deep_image_as_training_saw_it(recipe, exported, tmp_path):
    Image.fromarray(np.arange(0, 4050, 50, np.uint16).reshape(9, 9)).save(tmp_path / "deep.png")
    found = runpy.run_path(str(exported / "model.py"))["read"](tmp_path / "deep.png")
    expected = input_for(recipe.plan.settings.model).pixels(str(tmp_path / "deep.png"))
    assert np.array_equal(((found / 2 + 0.5) * 255).round().permute(1, 2, 0), expected)


def test_the_card_states_the_guarantee_and_the_ledgers_ids(recipe, exported):
    card, config = (exported / "README.md").read_text(), json.loads((exported / "config.json").read_text())
    contract = json.loads((recipe.folder / "ledger.json").read_text())["consortium"]["address"]
    facts = (
        "ε = 30, δ = 1e-05 per patient",
        "everyone but the coordinator",
        recipe.plan.study_id,
        contract,
        "after round 3",
        f"needs Python 3.{sys.version_info.minor} or later",
    )
    assert all(fact in card for fact in (*facts, recipe.summary.models["all"]))
    assert config["classes"] == list(recipe.plan.settings.classes)
    released = Released.load(recipe.folder).scores(recipe.plan, FEDERATED)
    assert config["released_test"]["accuracy"] == released.accuracy.value
    assert not re.search(r"(?<!\\)<script|(?<!\\)\]\(http", card)


def test_the_guarantee_says_whom_it_holds_against():
    def said(guarantee):
        return " ".join(guarantee.sentences())

    assert "all other hospitals collude" in said(Guarantee.of(plan_of("privacy.noise=sites")))
    assert "the study which made the model" in said(Guarantee(8, 1e-5))
    off = said(Guarantee.of(plan_of("privacy.enabled=false", "privacy.site_level.epsilon=9")))
    assert "privacy is off" in off
    assert "ε = 9" in off


def test_no_key_path_or_patient_is_exported(recipe, exported):
    files = {path.name: path.read_bytes() for path in exported.rglob("*") if path.suffix not in ("", ".pyc")}
    assert {path.name for path in exported.iterdir()} == {
        "README.md",
        "config.json",
        "decoding",
        "model.py",
        "model.safetensors",
    }
    secrets = re.findall("[0-9a-f]{64}", (recipe.home.folder / "identity.json").read_text())
    assert secrets
    for forbidden in (*secrets, str(recipe.folder.parent), "patient-", "labels.csv"):
        assert not any(forbidden.encode() in content for content in files.values())


def test_a_home_exports_the_same_model_and_an_earlier_round_with_the_store(recipe, exported, tmp_path):
    home = Run(recipe.home.folder)
    last, earlier = (
        home.export(tmp_path / "last"),
        home.export(tmp_path / "earlier", round=2, store=recipe.folder),
    )
    weights = [(folder / "model.safetensors").read_bytes() for folder in (exported, last, earlier)]
    assert weights[0] == weights[1] != weights[2]
    config = json.loads((earlier / "config.json").read_text())
    assert (config["ledger"]["round"], config["released_test"]) == (2, None)


def test_an_export_overwrites_nothing(recipe, exported):
    for taken in (exported, exported / "README.md"):
        with pytest.raises(StudyError, match="overwrites nothing"):
            recipe.export(taken)


def test_an_export_that_would_answer_differently_leaves_nothing(recipe, tmp_path, monkeypatch):
    def forgetting_the_centre(classifier, plain_form=exporting.plain_form):
        form = plain_form(classifier)
        del form.tensors["centre"]
        return form

    monkeypatch.setattr(exporting, "plain_form", forgetting_the_centre)
    with pytest.raises(ModelError, match="answers differently"):
        recipe.export(tmp_path / "model")
    assert not list(tmp_path.iterdir())
