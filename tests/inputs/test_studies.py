"""Cases and volumes, from the table to a finished study and its use."""

import csv
import runpy

import numpy as np
import pytest
from scipy.special import softmax

from fedward import Run
from fedward.estimate import estimate
from fedward_core.training.hardware import FLOAT32_CPU, Hardware
from fl_app.config import settings_from
from tests.support.cases import write_case, write_cases
from tests.support.studies import ENSEMBLE, HEAD, run_study

SMALL = ("model.image_size=16", "privacy.enabled=false", "data.val_fraction=0.25", "data.test_fraction=0.25")


@pytest.mark.parametrize("input", ["images", "volume"])
def test_a_joint_study_learns_from_cases_and_gives_one_answer_for_each(tmp_path, monkeypatch, input):
    monkeypatch.setattr(Hardware, "detect", lambda: FLOAT32_CPU)
    table = write_cases(tmp_path / "data", input, 40)
    run = Run(run_study(tmp_path, *HEAD, *SMALL, "rounds=4", f"data.path={table}"))
    assert (run.plan.settings.model.input, run.summary.privacy.unit) == (input, "case")
    assert run.summary.test.auc > 0.95

    for number in (100, 101):
        write_case(tmp_path / "new", input, number, marked=number % 2)
    predictions = run.predict(tmp_path / "new")
    assert [image.stem for image in predictions.images] == ["100", "101"]
    assert predictions.labels == ["plain", "marked"]
    for _ in range(2):  # Earlier predictions may be replaced.
        predictions.save(tmp_path / "answers.csv")
    with (tmp_path / "answers.csv").open() as file:
        drivers = [row.get("driven_by") for row in csv.DictReader(file)]
    assert drivers[1] == (str(tmp_path / "new/101/3.bmp") if input == "images" else None)

    noun = {"images": "case", "volume": "volume"}[input]
    evaluation = run.evaluate(table, model="adapted")
    assert evaluation.overall.scores.auc.value > 0.95
    assert f"of these 40 {noun}s" in evaluation.warnings[0]
    assert f"On 40 {noun}s" in evaluation.save(tmp_path / "evaluation.html").read_text()
    assert f"training {noun}s and" in run.report().read_text()
    if input == "images":  # Pixels have no file to name.
        assert run.predict(np.zeros((8, 8, 3), np.uint8)).driven_by == ()

    # The cases have three and four images, and the export was traced on three.
    folder = run.export(tmp_path / "model", model="adapted", onnx=True)
    import onnxruntime  # Only now, as the export has turned its telemetry off.

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    read = runpy.run_path(str(folder / "model.py"))["read"]
    adapted = run.predict(tmp_path / "new", model="adapted")
    for case, expected in zip(adapted.images, adapted.probabilities, strict=True):
        (logits,) = session.run(None, {"images": read(case)[None].numpy()})
        assert softmax(logits[0]) == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("input", "models"), [("images", "model.train=head"), ("volume", "ensemble.models=[net3d,lenet]")]
)
def test_an_ensemble_of_cases_is_estimated_trained_and_asked_under_encryption(tmp_path, input, models):
    settings = (*ENSEMBLE, *SMALL, models, f"data.path={write_cases(tmp_path / 'data', input, 60)}")
    assert estimate(settings_from(list(settings))).seconds["encrypted inference"] > 0
    run = Run(run_study(tmp_path, *settings))
    case = write_case(tmp_path / "new", input, 100)
    assert run.predict(case).probabilities.sum(axis=1) == pytest.approx(np.ones(1))
    assert run.audit().faults == ()
