import csv

import numpy as np
import pytest
from PIL import Image

from clients import prediction
from clients.global_model import FinishedModel
from clients.results import Outcome
from fedward import cli
from fedward_core.data.images import read_images
from fedward_core.training import local
from fedward_core.training.inputs import Inputs
from sim import services
from tests.support.studies import run_study, site_of

MODELS = (
    "ensemble.models=[{name: vit_tiny_patch16_224, train: lora}, {name: densenet121, train: last},"
    " {name: convnext_atto, train: all}]"
)


@pytest.mark.slow
def test_a_study_of_a_lora_vit_a_densenet_and_a_convnext_trains_tunes_and_predicts(tmp_path):
    small = ("data.generated=90", "rounds=1", "model.image_size=32", "partition.sites_per_hospital=1")
    run = run_study(tmp_path, MODELS, *small, "training.learning_rate=0.001", "training.deadline=600")
    sites = [site_of(run, index) for index in range(3)]
    outcome, images = Outcome.load(sites[0].folder), sites[0].catalogue.split("test").images[:2]
    assert sum(outcome.weights) == pytest.approx(1)

    plain = []
    for site, model_id in zip(sites, outcome.models.values(), strict=True):
        model = FinishedModel.load(site.home.folder, model_id).classifier(site.home.weights)
        plain.append(local.predict(model, Inputs(model, images, site.home.cache)))
    with services.running(run):
        for index in (0, 1):  # Between them, these two ask every model.
            encrypted = prediction.ask_all(site_of(run, index), outcome.models, images).probabilities
            np.testing.assert_allclose(encrypted, plain, atol=2e-3)

    (folder := tmp_path / "new").mkdir()
    for index, pixels in enumerate(read_images(images, 32)):
        Image.fromarray(pixels).save(folder / f"{index}.png")
    out = tmp_path / "out.csv"
    assert cli.run(["predict", str(run), str(folder), "--site", "hospital-1", "--out", str(out)]) == 0
    _, *rows = csv.reader(out.read_text().splitlines())
    np.testing.assert_allclose(
        np.array(rows)[:, 2:].astype(float), np.tensordot(outcome.weights, plain, 1), atol=2e-3
    )
