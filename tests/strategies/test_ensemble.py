import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from clients import model_choice, prediction, releases, serving
from clients.results import Outcome, Scored
from fedward import cli
from fedward.answering import ModelInUse
from fedward.heat_maps import HeatMapper
from fedward.run import Run
from fedward_core.data.images import read_images
from fedward_core.errors import BudgetError, PolicyError, StudyError, UnreachableError
from fedward_core.mpc.session import QueryRequest
from fedward_core.training import local
from fedward_core.training.inputs import Inputs
from sim import services
from tests.support.studies import ENSEMBLE, JOINT, create, finish, run_study, site_of

pytestmark = pytest.mark.xdist_group("ensemble")
LEARNS = ("data.generated=1200", "rounds=3", "privacy.enabled=false", "training.learning_rate=0.02")
LEARNS += ("training.batch_size=16", "data.val_fraction=0.25")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Three hospitals without privacy, of which the third has shuffled its training labels."""
    run = create(tmp_path_factory.mktemp("ensemble"), *ENSEMBLE, *LEARNS, "ensemble.query_budget=1000")
    site = site_of(run, 2)
    shuffled = iter(np.random.default_rng(1).permutation(site.catalogue.split("train").labels).tolist())
    records = [replace(r, label=next(shuffled)) if r.split == "train" else r for r in site.catalogue.records]
    replace(site.catalogue, records=tuple(records)).save(site.folder / "catalogue.json")
    return finish(run)


def plain_probabilities(run, images):
    models = [Run(run, site=f"hospital-{n}").model()[1].classifier(run) for n in (1, 2, 3)]
    return np.array([local.predict(model, Inputs(model, images, run)) for model in models])


def test_hospital_with_shuffled_labels_adds_nothing_to_the_ensemble(run):
    """Generated classes are so alike within that such a model can get a second one right by luck. This one does not."""
    validation = site_of(run).catalogue.split("val")
    assert np.mean(plain_probabilities(run, validation.images)[2].argmax(axis=1) == validation.labels) < 0.4
    summary = Run(run).summary
    assert summary.test.accuracy > 0.6
    assert sum(summary.ensemble.weights.values()) == pytest.approx(1)
    assert summary.ensemble.weights["hospital-3"] <= 0.1
    assert Run(run).audit().ok


def test_encrypted_probabilities_are_the_plain_ones(run):
    site = site_of(run)
    expected = np.tensordot(
        list(Run(run).summary.ensemble.weights.values()),
        plain_probabilities(run, site.catalogue.split("test").images),
        1,
    )
    np.testing.assert_allclose(Scored.load(site.folder).probabilities["federated"], expected, atol=1e-3)


def test_site_holds_no_other_hospitals_model_or_key(run):
    assert [path.stem for path in (site_of(run).home.folder / "models").glob("*.json")] == [
        Run(run).summary.models["hospital-1"]
    ]
    assert len({site_of(run, index).keyring[0] for index in range(3)}) == 3


def test_owner_sees_the_declared_number_of_images_not_the_true_one(run):
    log = map(json.loads, (site_of(run).home.folder / "log.jsonl").read_text().splitlines())
    asker = site_of(run, 1)
    seen = [line["images"] for line in log if line["event"] == "answered" and line["asker"] == "hospital-2"]
    assert seen[:2] == [asker.member.held_out] * 2
    assert len(asker.catalogue.split("test")) < asker.member.held_out


def test_predict_asks_the_other_hospitals_and_writes_csv(run, tmp_path):
    site = site_of(run, 1)
    for index, pixels in enumerate(read_images(site.catalogue.split("test").images[:5], 28)):
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    out = tmp_path / "out.csv"
    assert cli.run(["predict", str(run), str(tmp_path), "--site", "hospital-2", "--out", str(out)]) == 0
    header, *rows = csv.reader(out.read_text().splitlines())
    expected = Scored.load(site.folder).probabilities["federated"][:5]
    assert header == ["image", "label", *site.plan.settings.classes]
    assert [row[:2] for row in rows] == [
        [str(tmp_path / f"{n}.png"), header[2 + p.argmax()]] for n, p in enumerate(expected)
    ]
    np.testing.assert_allclose(np.array(rows)[:, 2:].astype(float), expected, atol=1e-3)

    out.write_text("image,label,patient\n")
    assert cli.run(["predict", str(run), str(tmp_path), "--out", str(out)]) == 1
    assert out.read_text() == "image,label,patient\n"


def test_a_flagged_image_gets_a_uniform_answer_in_a_study_and_none_from_predict(
    run, monkeypatch, tmp_path, capsys
):
    def flag_the_first(*arguments):
        logits = np.ones((2, len(site.plan.settings.classes)))
        logits[0], logits[1, 0] = np.nan, 9
        return logits

    monkeypatch.setattr(prediction, "_ask", flag_the_first)
    site = site_of(run, 2)
    images, models = site.catalogue.split("test").images[:2], Outcome.load(site.folder).models
    answers = prediction.ask_all(site, models, images).probabilities
    np.testing.assert_allclose(answers[:2, 0], 1 / answers.shape[2])
    assert (answers[:2, 1, 0] > 0.9).all()

    for index, pixels in enumerate(read_images(images, 28)):
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    out = tmp_path / "out.csv"
    assert cli.run(["predict", str(run), str(tmp_path), "--site", "hospital-3", "--out", str(out)]) == 0
    _, flagged, answered = csv.reader(out.read_text().splitlines())
    assert flagged[1:] == ["(no answer)"] + [""] * answers.shape[2]
    assert answered[1] == site.plan.settings.classes[0]
    said = capsys.readouterr().out
    assert f"No answer for {tmp_path / '0.png'}" in said
    assert "Classified 1 " in said


@pytest.fixture
def no_owners(run, monkeypatch):
    monkeypatch.setattr(services, "start_owners", lambda *_: None)
    with services.running(run):
        yield


@pytest.mark.usefixtures("no_owners")
def test_owner_answers_only_members_for_the_ledgers_model_within_the_budget(run):
    owner = site_of(run)
    request = QueryRequest(
        asker="hospital-3", hospital="hospital-1", model_id=Run(run).summary.models["hospital-1"], images=1
    )
    serving.admit(owner, request)
    for change, error in (
        ({"asker": "stranger"}, PolicyError),
        ({"model_id": "0" * 64}, PolicyError),
        ({"images": 1000}, BudgetError),
    ):
        with pytest.raises(error):
            serving.admit(owner, replace(request, **change))


@pytest.mark.usefixtures("no_owners")
def test_offline_hospital_is_named_not_dropped(run, monkeypatch):
    monkeypatch.setattr(prediction, "PATIENCE_SECONDS", 0.5)
    site = site_of(run, 2)
    with pytest.raises(UnreachableError, match=r"hospital-[12]"):
        model_choice.probabilities_of(site, "shared", site.catalogue.images[:2])


def test_hospital_brings_a_model_from_its_own_federation_and_all_hospitals_hold_shares(tmp_path):
    own = run_study(tmp_path / "own", *JOINT, "partition.hospitals=1", "partition.sites_per_hospital=2")
    model_id, model = Run(own).model()
    run = create(
        tmp_path, *ENSEMBLE, "rounds=1", "ensemble.parties=all", f"ensemble.brought.hospital-1='{model_id}'"
    )
    model.save(site_of(run).home.folder, model_id)
    summary = Run(finish(run)).summary
    assert (summary.status, summary.models["hospital-1"], summary.rounds_completed) == (
        "completed",
        model_id,
        1,
    )
    assert {version.group for version in Run(run).versions()} == {"hospital-2", "hospital-3"}
    assert Run(run).audit().ok


def test_an_adapted_ensemble_asks_nobody_new_and_only_a_sites_own_model_can_be_exported(run, tmp_path):
    def queries():
        lines = [
            json.loads(line)
            for n in range(3)
            for line in (site_of(run, n).home.folder / "log.jsonl").read_text().splitlines()
        ]
        return sorted(line["images"] for line in lines if line["event"] == "answered")

    study, test = Run(run), site_of(run).catalogue.split("test")
    kept, before = Scored.load(site_of(run).folder), queries()
    adapted = model_choice.probabilities_of(site_of(run), "adapted", test.images, members=kept.members)
    assert queries() == before
    assert adapted.sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert (
        np.mean(adapted.argmax(1) == test.labels)
        >= np.mean(kept.probabilities["federated"].argmax(1) == test.labels) - 0.05
    )
    with pytest.raises(StudyError, match="export --model alone"):
        study.export(tmp_path / "model", model="adapted")
    with pytest.raises(StudyError, match="Add --model alone"):
        HeatMapper(ModelInUse(site_of(run), "shared", None), tmp_path / "maps")


def test_counts_of_the_wrong_shape_cost_only_their_own_site(tmp_path, monkeypatch):
    honest = releases.tuning_counts

    def faulty(site, probabilities):
        counts = honest(site, probabilities)
        return counts[:-1] if site.member.name == "hospital-1-b" else counts

    monkeypatch.setattr(releases, "tuning_counts", faulty)
    sites = ("partition.hospitals=2", "partition.sites_per_hospital=2")
    run = Run(run_study(tmp_path, "ensemble.models=[lenet]", *sites, "rounds=1", "data.generated=160"))
    result = run.audit()
    assert (run.summary.status, result.faults) == ("completed", ())
    assert "Why the counts of ['hospital-1-b'] were left out of the ensemble weights." in result.limits
