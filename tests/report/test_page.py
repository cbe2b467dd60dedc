import csv
import shutil
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics as reference

from clients.results import CurvePoint, Scored
from fedward import Run
from fedward.report.terminal import print_results
from fedward_core.errors import StudyError
from fedward_core.released import Released
from fedward_core.summary import ADAPTED, ALONE, BALANCED, FEDERATED, Privacy, Summary
from sim import outcome
from tests.support.hospitals import CLASSES, HOSPITALS, SCRIPT
from tests.support.plans import plan_of
from tests.support.studies import JOINT, create

pytestmark = pytest.mark.xdist_group("report")


def hospital(page, name):
    return page.locator(".hospital").filter(has=page.get_by_role("heading", name=name, exact=True))


def values(page, name, contender, patients="own"):
    return hospital(page, name).locator(f".{patients} .{contender} .value").all_inner_texts()


def released_accuracy(run):
    return Released.load(run.folder).scores(run.plan, FEDERATED).accuracy.value


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
def test_it_leads_with_scikit_learns_figures_by_one_rule_also_where_a_class_is_missing(show, simulation):
    page = show(simulation)
    assert page.locator("section").first.get_attribute("id") == "answer"
    for name, patients, classes in (
        (HOSPITALS[0], "own", 4),
        (HOSPITALS[1], "own", 3),
        (HOSPITALS[2], "elsewhere", 4),
    ):
        scored = Scored.load(simulation.view.site_folders[name], elsewhere=patients == "elsewhere")
        labels = scored.labels
        assert len(set(labels)) == classes
        for contender, key in (("shared", FEDERATED), ("alone", ALONE), ("adapted", ADAPTED)):
            given = scored.probabilities[key]
            assert values(page, name, contender, patients) == [
                f"{reference.accuracy_score(labels, given.argmax(1)):.1%}",
                f"{reference.balanced_accuracy_score(labels, given.argmax(1)):.1%}",
                f"{np.mean([reference.roc_auc_score(labels == c, given[:, c]) for c in set(labels)]):.3f}",
            ]
        assert (
            values(page, name, "majority", patients)[0]
            == f"{np.mean(labels == scored.training_counts.argmax()):.1%}"
        )
    assert f"leave out {CLASSES[0]}" in hospital(page, HOSPITALS[1]).inner_text()
    assert values(page, "All hospitals", "shared")[0] == f"{simulation.summary.test.accuracy:.1%}"
    assert values(page, "All hospitals", "adapted")[0] == f"{simulation.summary.test_adapted.accuracy:.1%}"
    assert "No test images" in hospital(page, HOSPITALS[2]).inner_text()
    assert "With other noise" in page.locator(".lead").last.inner_text()


def test_a_simulation_marks_exact_figures_and_shows_the_noised_beside_them(show, simulation):
    page = show(simulation)
    assert "outside the privacy guarantee" in page.inner_text("#viewpoint")
    assert values(page, "All hospitals", "released")[0] == f"{released_accuracy(simulation):.1%}"
    titles = " ".join(page.locator("figcaption").all_inner_texts())
    assert all(word in titles for word in ("Validation accuracy", "loss", "ROC", "Calibration", "ε spent"))
    assert (
        sum(map(int, page.locator("#confusion td[style]").all_inner_texts()))
        == simulation.summary.test.images
    )
    assert "passed" in page.inner_text("#audit h2")
    assert "Training" in page.inner_text("#costs")


def test_the_coordinator_sees_only_what_was_released(show, coordinator):
    page = show(coordinator)
    assert set(page.locator("#answer .tag, #classes .tag, #curves .tag").all_inner_texts()) == {"noised"}
    assert values(page, "All hospitals", "shared")[0] == f"{released_accuracy(coordinator):.1%}"
    assert page.locator(".hospital h3").all_inner_texts() == ["All hospitals"]
    assert page.locator(".alone, #curves svg").count() == 0


def test_a_recall_lost_in_the_noise_is_shown_as_such(show, coordinator, tmp_path):
    run = Run(shutil.copytree(coordinator.folder, tmp_path / "run"))
    labels = np.arange(900) % 3
    cells = run.plan.task.histograms(np.eye(4)[labels], labels, np.ones(900))
    cells = cells.tolist()
    Released(histograms={SCRIPT: {FEDERATED: cells, BALANCED: cells}}).save(run.folder)
    page = show(run)
    assert values(page, SCRIPT, "shared")[0] == "100.0%"
    rows = page.locator("#recall tr").all_inner_texts()[1:5]
    assert ["lost in the noise" in row for row in rows] == [False, False, False, True]
    assert f"No results came from {HOSPITALS[1]}, {HOSPITALS[2]}" in page.inner_text("#viewpoint")


def test_a_site_sees_its_own_exact_results_and_epsilon(show, simulation):
    home = Run(simulation.folder, site=HOSPITALS[1]).home
    page = show(Run(home.folder))
    assert page.locator(".hospital h3").all_inner_texts() == [HOSPITALS[1]]
    assert (
        values(page, HOSPITALS[1], "alone")[0]
        == f"{simulation.comparison()[HOSPITALS[1]].accuracy.alone.value:.1%}"
    )
    assert f"{home.budget.spent()[simulation.plan.study_id][0]:.2f}" in page.inner_text("header")
    assert page.locator("#privacy .c0 circle").count() == 5
    assert page.locator(".released").count() == 0


def test_a_site_with_no_test_images_is_told_so(show, simulation):
    page = show(Run(Run(simulation.folder, site=HOSPITALS[2]).home.folder))
    assert "no test images at this site" in page.inner_text("#answer")


def test_names_stay_text_in_the_page(show, simulation):
    page = show(simulation)
    assert page.inner_text("h1") == SCRIPT
    assert page.title().startswith(SCRIPT)
    assert page.locator(".hospital h3").all_inner_texts()[1:] == list(simulation.plan.hospitals)
    assert set(page.locator("#confusion th").all_inner_texts()) == set(CLASSES)
    assert "patient-" not in page.content()


def test_names_stay_text_in_predictions(simulation, tmp_path):
    simulation.predict(simulation.folder.parent / "images").save(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert "'+1+1" in cells
    assert "+1+1" not in cells


def test_a_failed_study_has_a_report_from_each_viewpoint(show, tmp_path):
    run = Run(create(tmp_path, *JOINT, "privacy.enabled=false"))
    outcome.record_interruption(run.folder, "The <disk> is full.")
    assert "The <disk> is full." in show(run).inner_text("#failure")
    page = show(Run(run.home.folder))
    assert "has not finished" in page.inner_text("#failure")
    assert "Patient privacy is off" in page.inner_text("#privacy")
    shutil.rmtree(run.folder / "sites")
    assert "No test results" in show(Run(run.folder)).inner_text("#answer")


def test_a_failed_audit_is_announced_at_the_top(show, coordinator, tmp_path):
    run = Run(shutil.copytree(coordinator.folder, tmp_path / "run"))
    (altered := run.folder / "store" / run.summary.models["all"]).write_bytes(b"other")
    page = show(run)
    assert "The audit failed" in page.inner_text("header")
    assert altered.name[:12] in page.inner_text("#audit")


def test_a_hundred_sites_and_classes_stay_readable(show, tmp_path):
    plan = plan_of(f"classes=[{','.join(f'class-{n}' for n in range(100))}]", sizes=[500] * 100)
    plan.save(tmp_path / "plan.json")
    (tmp_path / "sites").mkdir()
    privacy, random = Privacy(epsilon=8, delta=1e-5, noise="sites"), np.random.default_rng(0)
    Summary(status="completed", study=plan.study_id, rounds_completed=4, privacy=privacy).save(tmp_path)
    for folder in Run(tmp_path).view.site_folders.values():
        labels = random.integers(100, size=20)
        given = random.dirichlet(np.full(100, 0.1), 20) * 0.85 + 0.15 * np.eye(100)[labels]
        Scored(labels, np.arange(20), np.ones(100), dict.fromkeys((FEDERATED, BALANCED, ALONE), given)).save(
            folder
        )
        for round_ in range(1, 5):
            CurvePoint(round=round_, images=9, accuracy=random.random(), loss=1).save(folder)
    page = show(Run(tmp_path))
    assert (page.locator(".hospital").count(), page.locator(".hospital:visible").count()) == (101, 11)
    assert page.locator("#mistakes tr").count() == 13
    assert page.locator(".legend li").count() == 4
    assert len(page.content()) < 1_500_000


def test_only_an_earlier_report_is_overwritten(coordinator, tmp_path):
    assert coordinator.report(coordinator.report(tmp_path / "a.html")).exists()
    (other := tmp_path / "index.html").write_text("<!doctype html>\n<h1>Mine</h1>")
    for taken in (other, tmp_path):
        with pytest.raises(StudyError, match="not an earlier report"):
            coordinator.report(taken)
    assert "Mine" in other.read_text()


def test_a_joint_studys_report_needs_no_pytorch(simulation, tmp_path):
    code = "import sys, fedward; fedward.Run(sys.argv[1]).report(sys.argv[2]); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", code, simulation.folder, tmp_path / "a.html"], text=True
    )
    assert not {"torch", "matplotlib"} & set(loaded.split())


def test_tensorboard_gets_each_curve_once(simulation):
    from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
    from tensorboard.util.tensor_util import make_ndarray

    simulation.report()
    simulation.report()
    board = EventMultiplexer().AddRunsFromDirectory(str(simulation.folder / "tensorboard"))
    board.Reload()
    *sites, study = sorted(board.Runs())
    for name, curve in zip(sites, simulation.curves().values(), strict=True):
        events = board.Tensors(name, "validation_exact/accuracy")
        assert [event.step for event in events] == [1, 2, 3, 4]
        assert [make_ndarray(e.tensor_proto) for e in events] == pytest.approx(
            [point.accuracy for point in curve]
        )
    assert len(board.Tensors(study, "privacy/epsilon")) == 5


def test_the_terminal_counts_exact_figures_in_images_and_noised_ones_in_patients(
    simulation, coordinator, capsys
):
    for run in (simulation, coordinator):
        print_results(run.view)
    printed = capsys.readouterr().out
    patients = coordinator.view.released().scores(coordinator.plan, FEDERATED).cases
    assert f"\n{simulation.summary.test.images:.0f} test images; exact" in printed
    assert f"\nAbout {patients} test patients; as the sites released them" in printed
