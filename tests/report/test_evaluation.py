import csv
import json
import runpy
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn import metrics as reference

from fedward import Run, cli
from fedward.evaluation.subgroups import subgroups
from fedward_core.errors import DataError, StudyError
from tests.support.hospitals import CLASSES, HOSPITALS, SCRIPT

pytestmark = pytest.mark.xdist_group("report")


@pytest.fixture(scope="module")
def table(simulation):
    """Some of the study's test rows, with two more columns."""
    folder = simulation.folder.parent
    with (folder / "labels.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "test"]
    for place, row in enumerate(rows):
        row |= {"Scanner": (SCRIPT, "b", "B", "")[place % 4], "age": 20 + place % 60}
    with (folder / "external.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return folder / "external.csv", rows


@pytest.fixture
def run(simulation, tmp_path):
    """A copy, since calibrating changes what a site answers."""
    return Run(shutil.copytree(simulation.folder, tmp_path / "run"))


def images_of(table):
    return [table[0].parent / row["image"] for row in table[1]]


def command(capsys, *words):
    capsys.readouterr()
    assert cli.run(list(map(str, words))) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("model", ["shared", "adapted", "alone"])
def test_json_matches_scikit_learn_on_what_predict_gives(simulation, table, model, capsys):
    site = HOSPITALS[1]
    spent = simulation.home.budget.spent()
    words = (
        "evaluate",
        simulation.folder,
        table[0],
        "--model",
        model,
        f"--site={site}",
        "--by",
        "scanner,age",
    )
    found = json.loads(command(capsys, *words, "--json"))
    classes = simulation.plan.settings.classes
    given = Run(simulation.folder, site=site).predict(*images_of(table), model=model)
    by_image = dict(zip(given.images, given.probabilities, strict=True))
    given = np.array([by_image[image] for image in images_of(table)])
    labels, said = np.array([classes.index(row["label"]) for row in table[1]]), given.argmax(1)
    assert (found["model"], found["site"], found["images"]) == (model, site, len(labels))
    assert [found[key] for key in ("accuracy", "balanced_accuracy", "auc", "brier")] == pytest.approx(
        [
            reference.accuracy_score(labels, said),
            reference.balanced_accuracy_score(labels, said),
            reference.roc_auc_score(labels, given, multi_class="ovr"),
            reference.brier_score_loss(labels, given),
        ],
        abs=1e-5,
    )
    for index, name in enumerate(classes):
        truth, named, own = labels == index, said == index, found["classes"][name]
        expected = {
            "sensitivity": reference.recall_score(truth, named),
            "specificity": reference.recall_score(~truth, ~named),
            "ppv": reference.precision_score(truth, named) if named.any() else None,
            "npv": reference.precision_score(~truth, ~named),
            "average_precision": reference.average_precision_score(truth, given[:, index]),
            "brier": reference.brier_score_loss(truth, given[:, index]),
        }
        assert {key: own[key] for key in expected} == pytest.approx(expected, abs=1e-5)
        assert all(low <= own[key] <= high and low < high for key, (low, high) in own["intervals"].items())
    assert found["by"]["scanner"][SCRIPT]["accuracy"] == pytest.approx(np.mean((labels == said)[::4]))
    assert (list(found["by"]["scanner"]), len(found["by"]["age"])) == ([SCRIPT, "b", "(empty)"], 4)
    assert not any("learnt from" in warning for warning in found["warnings"])
    assert simulation.home.budget.spent() == spent


def test_the_page_keeps_names_as_text_and_warns_of_training_images(show, simulation):
    evaluation = simulation.evaluate(simulation.folder.parent / "labels.csv", by="site")
    page = show(evaluation)
    trained = sum(member.size for member in simulation.plan.members)
    assert f"learnt from {trained} of these 600 images" in page.inner_text("header")
    assert set(page.locator("#figures tr th:first-child").all_inner_texts()) == {"Class", *CLASSES}
    assert SCRIPT in page.inner_text(".subgroups")
    assert f"{evaluation.overall.scores.accuracy.value:.1%}" in page.inner_text("#overall")
    tested = simulation.evaluate(simulation.folder.parent / "labels.csv", split="test")
    assert (tested.seen, tested.as_dict()["accuracy"]) == (0, pytest.approx(simulation.summary.test.accuracy))


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("evaluate labels.csv rounds=3", "Give only data.* keys"),
        ("report --site nobody", "not a member"),
        ("report --study another", 'not of "another"'),
        ("export --out model --store .", "is not a run of"),
        ("audit --home .", "not a site's home"),
    ],
)
def test_a_word_that_fits_nothing_is_refused(simulation, tmp_path, monkeypatch, capsys, words, complaint):
    monkeypatch.chdir(tmp_path)
    name, *rest = words.split()
    assert cli.run([name, str(simulation.folder), *rest]) == 1
    assert complaint in capsys.readouterr().err


def test_folders_may_be_given_as_text(simulation):
    home = str(simulation.home.folder)
    assert simulation.audit(homes=[home]).ok
    assert Run(home).model(store=str(simulation.folder))[0] == simulation.summary.models["all"]


def test_a_threshold_carries_into_predict_evaluate_and_export(run, table, tmp_path, capsys):
    images = images_of(table)[:40]
    before = run.predict(*images, model="adapted")
    words = ("calibrate", run.folder, "--model", "adapted", "--positive", "stroma")
    assert "aims at a sensitivity of 90%" in command(capsys, *words, "--sensitivity", "90%")
    after = run.predict(*images, model="adapted")
    column = after.probabilities[:, after.classes.index("stroma")]
    assert [label == "stroma" for label in after.labels] == list(column >= after.calibration.threshold)
    assert not np.allclose(after.probabilities, before.probabilities, atol=1e-3)
    assert run.predict(*images, model="adapted", calibrated=False).labels == before.labels
    assert run.predict(*images).calibration is None
    assert run.evaluate(table[0], model="adapted").calibration == after.calibration
    with pytest.raises(StudyError, match="another decision rule"):
        run.predict(*images, model="adapted", balanced=True)

    folder = run.export(tmp_path / "model", model="adapted")
    plain = runpy.run_path(str(folder / "model.py"))
    exported = plain["load"]()(torch.stack([plain["read"](image) for image in after.images])).softmax(1)
    assert exported.numpy() == pytest.approx(after.probabilities, abs=0.05)  # Features may be in bfloat16.
    assert plain["CONFIG"]["calibration"]["threshold"] == after.calibration.threshold
    assert (plain["CONFIG"]["privacy"]["epsilon"], plain["CONFIG"]["released_test"]) == (None, None)
    assert "This model is not private" in (folder / "README.md").read_text()

    command(capsys, "calibrate", run.folder, "--model", "adapted", "--clear")
    assert run.predict(*images, model="adapted").calibration is None


def test_a_recalibrated_shared_model_is_exported_as_not_private(run, tmp_path):
    run.calibrate()
    for name, calibrated, epsilon in (("own", True, None), ("private", False, 30)):
        config = json.loads((run.export(tmp_path / name, calibrated=calibrated) / "config.json").read_text())
        assert config["privacy"]["epsilon"] == epsilon


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"positive": "stroma"}, "with one of --sensitivity"),
        ({"sensitivity": 0.9}, "needs --positive"),
        ({"positive": "stroma", "sensitivity": 90}, "between 0 and 1"),
        ({"positive": "Stroma", "specificity": 0.9}, 'Did you mean "stroma"'),
        ({"model": "best"}, "Choose from shared, adapted, alone"),
    ],
)
def test_a_wrong_target_is_refused(simulation, options, complaint):
    with pytest.raises(StudyError, match=complaint):
        simulation.calibrate(**options)


def test_heat_maps_go_into_a_new_folder_one_for_each_row(simulation, table, tmp_path):
    predictions = simulation.predict(*images_of(table)[:2], model="alone", heat_maps=tmp_path / "maps")
    files = sorted((tmp_path / "maps").iterdir())
    assert [file.name for file in files] == [
        f"{n}-{image.name}" for n, image in enumerate(predictions.images, 1)
    ]
    with Image.open(files[0]) as picture:
        assert picture.size == (640, 320)
    with pytest.raises(StudyError, match="overwrite nothing"):
        simulation.predict(*predictions.images, heat_maps=tmp_path / "maps")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2", "1.0", ""], {"1": 2, "2": 1, "(empty)": 1}),
        ([*map(str, range(12)), "NA"], {"0 to 2": 3, "3 to 5": 3, "6 to 8": 3, "9 to 11": 3, "(empty)": 1}),
        (["058Y", "58", "60,5"], {"58": 2, "60.5": 1}),
        (["Male", "male", "3", "unknown"], {"3": 1, "Male": 2, "unknown": 1}),
    ],
)
def test_subgroups_follow_a_column_as_people_type_it(cells, expected):
    assert {name: len(rows) for name, rows in subgroups("column", cells).items()} == expected


def test_a_column_of_ids_is_no_subgroup():
    with pytest.raises(DataError, match="the limit is 100"):
        subgroups("image", [f"image-{n}" for n in range(101)])
