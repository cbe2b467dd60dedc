import numpy as np
import pytest

from clients.results import Scored
from fedward.report.comparison import compare_exact, compare_noised, pool, with_baselines
from fedward_core import metrics
from fedward_core.summary import ALONE, BALANCED, FEDERATED


def scored(shared_right, alone_right=None, patients=None):
    labels = np.arange(len(shared_right)) % 2 if patients is None else patients % 2
    rights = {FEDERATED: shared_right, BALANCED: shared_right, ALONE: alone_right}
    given = {name: np.eye(2)[labels ^ ~right] for name, right in rights.items() if right is not None}
    patients = np.arange(len(labels)) if patients is None else patients
    return with_baselines(Scored(labels, patients, np.array([3, 1]), given), has_priors=True)


def test_intervals_agree_with_the_librarys():
    site = scored(np.random.default_rng(0).random(400) < 0.8, patients=np.arange(400) // 2)
    expected = metrics.intervals(site.probabilities[FEDERATED], site.labels, site.patients)
    found = compare_exact(site)
    assert found.accuracy.shared.interval == pytest.approx(expected.accuracy, abs=0.01)
    assert found.balanced_accuracy.shared.interval == pytest.approx(expected.balanced_accuracy, abs=0.01)


def test_repeating_a_patients_images_does_not_make_a_gain_clear():
    shared, alone = np.arange(40) < 30, (np.arange(40) < 26) | (np.arange(40) > 38)
    repeated = shared.repeat(20), alone.repeat(20)
    assert compare_exact(scored(*repeated, np.arange(40).repeat(20))).accuracy.verdict == "unclear"
    assert compare_exact(scored(*repeated)).accuracy.verdict == "better"


def test_the_gain_is_paired_so_it_can_be_clear_where_the_intervals_overlap():
    more, fewer = np.arange(200) < 150, np.arange(200) < 140
    found = compare_exact(scored(more, fewer)).accuracy
    assert found.shared.interval[0] < found.alone.interval[1]
    assert (found.verdict, found.gain.value) == ("better", pytest.approx(0.05))
    assert compare_exact(scored(fewer, more)).accuracy.verdict == "worse"


def test_a_few_patients_give_no_interval_and_no_verdict():
    found = compare_exact(scored(np.ones(5, bool), np.zeros(5, bool))).accuracy
    assert (found.shared.interval, found.verdict) == (None, "unclear")


def test_pooled_sites_keep_their_patients_apart_and_compare_like_with_like():
    right = np.ones(12, bool)
    found = compare_exact(pool([scored(right, right), scored(right)]))
    assert (found.patients, found.accuracy.alone) == (24, None)


@pytest.mark.parametrize(
    ("patients", "noise", "truth"), [(150, 1.5, 0.75), (1000, 8, 0.75), (300, 0, 0.75), (200, 9, 0.87)]
)
def test_noised_intervals_cover_the_truth(patients, noise, truth):
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        labels = random.integers(4, size=patients)
        answers = np.where(
            random.random(patients) < truth, labels, (labels + random.integers(1, 4, patients)) % 4
        )
        cells = metrics.histograms(np.eye(4)[answers] * 0.6 + 0.1, labels, np.ones(patients))
        found = compare_noised(
            {n: cells + random.normal(0, noise, len(cells)) for n in (FEDERATED, BALANCED)}, 4
        )
        both = found.accuracy.shared, found.balanced_accuracy.shared
        covered.append([each.interval[0] <= truth <= each.interval[1] if each else np.nan for each in both])
    assert np.nanmean(covered, axis=0) == pytest.approx(0.95, abs=0.049)


def test_pure_noise_gives_no_figure():
    random = np.random.default_rng(0)
    found = [
        compare_noised({name: random.normal(0, 12, 176) for name in (FEDERATED, BALANCED)}, 4)
        for _ in range(100)
    ]
    assert sum(each.accuracy.shared is not None for each in found) <= 10


def test_no_mean_over_classes_is_given_when_most_are_lost_in_the_noise():
    labels = np.zeros(500, int)
    cells = metrics.histograms(np.eye(4)[labels], labels, np.ones(500)) + 2 * (-1) ** np.arange(176)
    found = compare_noised({FEDERATED: cells, BALANCED: cells}, 4)
    assert (found.accuracy.shared.value, found.balanced_accuracy.shared) == (pytest.approx(1, abs=0.05), None)
