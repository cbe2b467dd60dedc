"""Each task through a whole study, with data and models given in Python."""

import csv
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from torch import nn

import fedward
from clients.local_data import examples_of
from fedward.estimate import estimate
from fedward.report.wording import figure
from fedward_core.data.generated import generate
from fedward_core.errors import FedwardError
from fl_app.config import settings_from
from tests.support.studies import HEAD, site_of

TILES = generate(600, seed=0)
FINDINGS = ["dark", "patchy", "red"]


def findings():
    """Three findings that a tile's colour and contrast show, and so overlap."""
    pixels = TILES.images.astype(float)
    measures = np.column_stack([-pixels.mean((1, 2, 3)), pixels.std((1, 2, 3)), pixels[..., 0].mean((1, 2))])
    return (measures > np.quantile(measures, 0.7, axis=0)).astype(int)


def grades():
    brightness = TILES.images.mean((1, 2, 3))
    return np.digitize(brightness, np.quantile(brightness, [0.25, 0.5, 0.75]))


def tiny_net(classes):
    return nn.Sequential(
        nn.Conv2d(3, 8, 4, stride=4), nn.ReLU(), nn.AvgPool2d(7), nn.Flatten(), nn.Linear(8, classes)
    )


@pytest.fixture(scope="module")
def multilabel(tmp_path_factory):
    frame = pd.DataFrame(findings(), columns=FINDINGS).assign(
        image=list(TILES.images), patient=TILES.patients
    )
    out = tmp_path_factory.mktemp("multilabel") / "run"
    # No seed reaches the noise, so it is kept small enough not to decide what the tests see.
    options = {"unlabelled": {"hospital-2": ["red"]}, "rounds": 6, "privacy": {"epsilon": 200}, "out": out}
    return fedward.simulate("demo", *HEAD, data=frame, quiet=True, **options)


@pytest.fixture(scope="module")
def ordinal(tmp_path_factory):
    data = (torch.from_numpy(TILES.images).permute(0, 3, 1, 2), grades(), TILES.patients)
    options = {"task": "ordinal", "rounds": 2, "out": tmp_path_factory.mktemp("ordinal") / "run"}
    words = ("partition.hospitals=2", "partition.sites_per_hospital=1", "report.baseline=false")
    return fedward.simulate("demo", *words, data=data, model=tiny_net, quiet=True, **options)


def test_a_multilabel_study_learns_and_reports_each_finding(multilabel):
    assert (multilabel.plan.settings.task, multilabel.plan.unit) == ("multilabel", "patient")
    assert multilabel.summary.test.auc > 0.8
    assert np.mean(list(multilabel.summary.test.class_auc.values())) == pytest.approx(
        multilabel.summary.test.auc
    )
    table = (
        (multilabel.folder / "report.html").read_text().partition('id="findings"')[2].partition("</table>")[0]
    )
    assert all(text in table for text in (*FINDINGS, "Balanced rule: sensitivity"))


def test_a_site_that_does_not_label_a_finding_says_so_in_the_plan_and_holds_no_mark(multilabel):
    assert [member.unlabelled for member in multilabel.plan.members] == [(), ("red",), ()]
    marks = [set(examples_of(site_of(multilabel.folder, n), "train").labels[:, 2]) for n in range(3)]
    assert marks == [{0, 1}, {-1}, {0, 1}]


def test_multilabel_predictions_name_every_likely_finding(multilabel, tmp_path):
    predictions = multilabel.predict(TILES.images)
    predictions.save(tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["image", "label", *FINDINGS]
    for _, label, *given in rows:
        assert label == "|".join(name for name, p in zip(FINDINGS, given, strict=True) if float(p) >= 0.5)
    assert {0, 1, 2} <= {len(label.split("|")) if label else 0 for label in predictions.labels}


def test_an_ordinal_ensemble_of_a_model_function_answers_the_expected_grade(ordinal):
    assert ordinal.plan.model_of("hospital-1").name.startswith("python.tiny_net")
    assert -1 <= ordinal.summary.test.kappa <= 1
    predictions = ordinal.predict(TILES.images[:6], TILES.images[6])
    assert predictions.labels == [str(round(row @ np.arange(4))) for row in predictions.probabilities]
    assert len(predictions.labels) == 7


def test_grades_are_evaluated_by_their_agreement_in_tables_that_fit(ordinal, tmp_path, capsys):
    images, labels = TILES.images[:40], grades()[:40]
    for number, (pixels, grade) in enumerate(zip(images, labels, strict=True)):
        (tmp_path / str(grade)).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / str(grade) / f"{number}.png")
    evaluation, said = ordinal.evaluate(tmp_path), list(map(int, ordinal.predict(images).labels))
    found = evaluation.as_dict()
    assert found["kappa"] == pytest.approx(cohen_kappa_score(labels, said, weights="quadratic"), abs=1e-9)
    assert found["mean_absolute_error"] == pytest.approx(np.abs(labels - said).mean())
    evaluation.print()
    assert figure(evaluation.overall.figures["kappa"], "kappa") in capsys.readouterr().out


def test_pixels_in_any_form_are_answered_like_their_files(multilabel, tmp_path):
    pictures = [Image.fromarray(pixels) for pixels in TILES.images[:3]]
    for number, picture in enumerate(pictures):
        picture.save(tmp_path / f"{number}.png")
    expected, tensor = multilabel.predict(tmp_path).probabilities, torch.from_numpy(TILES.images[:3])
    for given in ([TILES.images[:3]], [pictures], tensor.permute(0, 3, 1, 2) / 255):
        assert multilabel.predict(*given).probabilities == pytest.approx(expected, abs=1e-5)
    assert len(multilabel.predict(TILES.images[:3, ..., 0], TILES.images[0, ..., 0]).labels) == 4
    with pytest.raises(FedwardError, match="Give one kind"):
        multilabel.predict(tmp_path, TILES.images[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": TILES.images}, "tuple of images and labels"),
        ({"data": (TILES.images, grades()[:5])}, r"lengths \[5, 600\]"),
        (
            {"data": pd.DataFrame({"image": ["gone.png"], "label": ["a"]})},
            'DataFrame row 0: image "gone.png"',
        ),
        ({"model": tiny_net(2)}, "function that makes"),
        ({"model": tiny_net, "engine": "flower"}, "only in this process"),
        ({"unlabelled": {"north": ["fat"]}, "task": "multilabel"}, "no site or hospital"),
        ({"unlabelled": {"hospital-1": ["fta"]}, "task": "multilabel"}, "Spell its unlabelled findings"),
        ({"unlabelled": {"hospital-1": ["fat"]}}, "task=multilabel"),
    ],
)
def test_what_cannot_be_used_is_refused_in_plain_words(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FedwardError, match=message):
        fedward.simulate("demo", "data.generated=200", **options)


@pytest.mark.parametrize("task", ["multilabel", "ordinal"])
def test_an_exports_card_gives_the_studys_answers(task, request, tmp_path, monkeypatch):
    run = request.getfixturevalue(task)
    folder = run.export(tmp_path / "export")
    Image.fromarray(TILES.images[0]).save(folder / "image.jpg", "PNG")
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "model", raising=False)
    code, names = (folder / "README.md").read_text().partition("```python")[2].partition("```")[0], {}
    exec(code, names)
    del sys.modules["model"]
    given, rules, classes = names["probabilities"].numpy(), run.plan.task, np.array(run.plan.settings.classes)
    for key, scored in (("labels", given), ("balanced_labels", rules.balance(given, names["PRIORS"]))):
        assert names[key] == ["|".join(classes[rules.indicators(rules.decide(scored))[0] == 1])]
    if task == "multilabel":
        assert given == pytest.approx(run.predict(folder / "image.jpg").probabilities, abs=0.02)


def test_a_dry_run_measures_a_multilabel_step():
    found = estimate(settings_from([*HEAD, "task=multilabel", "data.generated=100", "rounds=1"]))
    assert found.plan.settings.task == "multilabel"
    assert sum(found.seconds.values()) > 0


@pytest.mark.parametrize(("task", "model"), [("multilabel", "adapted"), ("ordinal", "alone")])
def test_a_sites_own_model_is_calibrated_evaluated_and_explained(task, model, request, tmp_path):
    run, names = request.getfixturevalue(task), [f"{number}.png" for number in range(60)]
    for name, pixels in zip(names, TILES.images, strict=False):
        Image.fromarray(pixels).save(tmp_path / name)
    truth = findings()[:60] if task == "multilabel" else grades()[:60]
    table = pd.DataFrame(truth, columns=FINDINGS if task == "multilabel" else ["label"])
    table.assign(image=names).to_csv(tmp_path / "labels.csv", index=False)
    positive = run.plan.settings.classes[0]
    run.calibrate(model=model, positive=positive, sensitivity=0.8)
    evaluation = run.evaluate(tmp_path / "labels.csv", model=model)
    found, given = evaluation.as_dict(), evaluation.answered
    if task == "multilabel":
        assert found["auc"] == pytest.approx(roc_auc_score(truth, given.probabilities))
    else:
        assert found["kappa"] == pytest.approx(cohen_kappa_score(truth, given.answers, weights="quadratic"))
    assert (given.named[0] == (given.probabilities[:, 0] >= found["calibration"]["threshold"])).all()
    assert positive in evaluation.save(tmp_path / "page.html").read_text()
    run.predict(tmp_path / names[0], model=model, heat_maps=tmp_path / "maps")
    assert (tmp_path / "maps/1-0.png").is_file()
