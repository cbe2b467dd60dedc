"""A survey's findings, and the table that ends a sweep."""

import re

import dp_accounting
import numpy as np
import pytest
from PIL import Image

from fedward import Run, cli
from fedward.sweep import validation_of
from fedward_core.dp.schedule import Schedule
from fedward_core.errors import PlanError, StudyError
from fedward_core.survey_findings import SurveyFindings, noised_class_counts, unlikeness
from fedward_core.tasks import TASKS
from fl_app.config import settings_from
from tests.support.studies import HEAD, SMALL, site_of


def unit_rows(random, count, centre):
    rows = centre + random.normal(0, 0.05, (count, len(centre))) * np.linspace(0.2, 2, len(centre))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize(("shift", "noise"), [(0, 0), (0, 10), (0.3, 10), (0.3, 40)])
def test_interval_of_unlikeness_covers_the_truth(shift, noise):
    random, here = np.random.default_rng(0), np.eye(60)[0]
    there = here + shift * np.eye(60)[30]
    population, mean_there = unit_rows(random, 20_000, here), unit_rows(random, 20_000, there).mean(axis=0)
    truth = np.linalg.norm(mean_there[30]) * (shift > 0) / population.var(axis=0).sum() ** 0.5
    covered = []
    for _ in range(100):
        others = unit_rows(random, 900, there).sum(axis=0) + random.normal(0, noise, 60)
        found = unlikeness(
            unit_rows(random, 80, here), others, random.normal(900, noise), noise=noise, count_noise=noise
        )
        covered.append(found.low <= truth <= found.high and found.high - found.low < 1)
    assert np.mean(covered) >= 0.9


def test_intervals_of_counts_cover_the_truth_even_of_a_rare_class():
    random, truth = np.random.default_rng(0), np.array([500.0, 40, 2])
    found = [
        noised_class_counts(TASKS["multiclass"](3), truth + random.normal(0, 10, 3), 10) for _ in range(40)
    ]
    assert (
        np.mean(
            [each.low <= true <= each.high for row in found for each, true in zip(row, truth, strict=True)]
        )
        >= 0.9
    )


def test_survey_spends_half_an_epsilon_on_one_release_and_trains_nothing(tmp_path, capsys):
    small = ["data.generated=900", "model.name=lenet", "model.pretrained=false", "model.image_size=28"]
    small += ["model.pooling=[]", "model.int8=false", "model.feature_blocks=[-1]", f"out={tmp_path / 'run'}"]
    assert cli.run(["simulate", "study=survey", *small]) == 0
    run, printed = Run(tmp_path / "run"), capsys.readouterr().out
    sites = [site_of(run.folder, place) for place in range(4)]
    findings = [SurveyFindings.load(site.folder) for site in sites]
    assert len({found.counts for found in findings}) == 1
    truth = np.sum([found.own_counts for found in findings], axis=0)
    assert truth.sum() == pytest.approx(
        sum(len(set(site.catalogue.split("train").patients)) for site in sites)
    )
    errors = np.array([count.value for count in findings[0].counts]) - truth
    assert 0 < np.abs(errors).max() < 70  # The noise's deviation is 11.5.
    for site in sites:
        assert site.budget.answered(run.plan.study_id) == {"round 0"}
        assert site.home.totals().committed.epsilon == pytest.approx(0.5, rel=0.01)
    assert (run.summary.status, run.summary.test, run.audit().ok) == ("completed", None, True)
    assert "How unlike" in printed
    own_page = Run(sites[1].home.folder).report(tmp_path / "own.html").read_text()
    assert [site.member.name in own_page for site in sites] == [False, True, False, False]
    Image.new("RGB", (8, 8)).save(tmp_path / "new.png")
    with pytest.raises(StudyError, match="survey"):
        run.predict(tmp_path / "new.png")


@pytest.mark.parametrize(
    "words", [["rounds=0"], ["study=survey", "rounds=3"], ["study=survey", "model.centre=false"]]
)
def test_only_a_survey_has_no_rounds(words):
    with pytest.raises(PlanError, match="survey"):
        settings_from(words)


def test_sweep_ends_in_one_table_of_validation_scores_and_the_total_epsilon(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert cli.run(["simulate", *SMALL, *HEAD, "rounds=1", "privacy.epsilon=4,8", f"out={tmp_path}"]) == 0
    printed, runs = capsys.readouterr().out, [Run(tmp_path / str(number)) for number in range(2)]
    assert "Test" not in printed
    assert printed.count("privacy.epsilon") == 1
    for run in runs:
        points = [curve[-1] for curve in run.curves().values()]
        accuracy = np.average(
            [point.accuracy for point in points], weights=[point.images for point in points]
        )
        assert validation_of(run).estimate("accuracy").value == pytest.approx(accuracy)
        assert f"{accuracy:.1%}" in printed
    accountant = dp_accounting.rdp.RdpAccountant()
    for run in runs:
        accountant.compose(
            dp_accounting.GaussianDpEvent(Schedule(run.plan).single_release(clip=1).noise_multiplier)
        )
    total = float(re.search(r"together.*?ε = ([\d.]+)", printed)[1])
    assert total == pytest.approx(accountant.get_epsilon(1e-5), rel=0.02)
