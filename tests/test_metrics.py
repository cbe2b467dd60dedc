import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference

from fedward_core import metrics
from fedward_core.errors import RangeError
from fedward_core.metrics import (
    balanced,
    histogram_sensitivity,
    histograms,
    intervals,
    score,
    score_histograms,
)

quickly = settings(max_examples=40, derandomize=True, deadline=None)


def answers(count, classes, *, seed=0, absent=0, sharpness=2.0):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.arange(count) % (classes - absent) + absent)
    odds = np.exp(sharpness * (random.normal(size=(count, classes)) + 1.5 * np.eye(classes)[labels]))
    return odds / odds.sum(axis=1, keepdims=True), labels


def noised(vector, classes, multiplier, seed):
    scale = multiplier * histogram_sensitivity(classes)
    return score_histograms(vector + np.random.default_rng(seed).normal(0, scale, len(vector)), classes)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@quickly
@given(classes=st.integers(2, 6), absent=st.integers(0, 2), seed=st.integers(0, 999), ties=st.booleans())
def test_exact_metrics_match_scikit_learn(classes, absent, seed, ties):
    classes += absent
    given, labels = answers(40, classes, seed=seed, absent=absent)
    if ties:
        given = np.random.default_rng(seed).multinomial(4, given) / 4
    scores, said, everyone = score(given, labels), given.argmax(axis=1), range(classes)
    aucs = [reference.roc_auc_score(labels == c, given[:, c]) for c in range(absent, classes)]
    recalls = reference.recall_score(labels, said, labels=range(absent, classes), average=None)
    assert scores.images == 40
    assert scores.accuracy == pytest.approx(reference.accuracy_score(labels, said))
    assert scores.balanced_accuracy == pytest.approx(reference.balanced_accuracy_score(labels, said))
    assert scores.auc == pytest.approx(np.mean(aucs))
    assert scores.loss == pytest.approx(reference.log_loss(labels, given, labels=everyone))
    assert scores.recall == pytest.approx((*[None] * absent, *recalls))
    assert (scores.confusion == reference.confusion_matrix(labels, said, labels=everyone)).all()


def test_curves_lie_on_scikit_learns():
    from sklearn.calibration import calibration_curve

    given, labels = answers(900, 3)
    scores = score(given, labels)
    false, true, _ = reference.roc_curve(labels == 1, given[:, 1], drop_intermediate=False)
    assert set(scores.roc[1]) <= set(zip(false, true, strict=True))
    assert (scores.roc[1][0], scores.roc[1][-1], len(scores.roc[1])) == ((0, 0), (1, 1), 101)
    seen, said = calibration_curve(np.eye(3)[labels].ravel(), given.ravel(), n_bins=10)
    assert np.array(scores.calibration)[:, :2] == pytest.approx(np.stack([said, seen], axis=1))


def test_one_class_or_no_image_has_no_auc():
    given, labels = answers(10, 2, absent=1)
    for count in (10, 0):
        summed = histograms(given[:count], labels[:count], np.ones(count))
        for scores in (score(given[:count], labels[:count]), score_histograms(summed, 2)):
            assert (scores.images, scores.auc, scores.recall[0]) == (count, None, None)
        assert intervals(given[:count], labels[:count], np.arange(count)).auc is None


def test_a_diverged_model_is_an_error():
    with pytest.raises(RangeError, match="diverged"):
        score([[np.nan, 0.5]], [0])


def test_intervals_match_a_plain_bootstrap_over_patients(monkeypatch):
    monkeypatch.setattr(metrics, "RESAMPLES", 100)
    given, labels = answers(60, 4, absent=1)
    given, patients, random = given.round(1), np.arange(60) // 3, np.random.default_rng(0)
    samples = []
    for _ in range(100):
        rows = np.concatenate([np.flatnonzero(patients == p) for p in random.integers(20, size=20)])
        scores = score(given[rows], labels[rows])
        samples.append((scores.accuracy, scores.balanced_accuracy, scores.auc))
    found = intervals(given, labels, patients)
    expected = np.quantile(samples, [0.025, 0.975], axis=0).T
    assert np.array([found.accuracy, found.balanced_accuracy, found.auc]) == pytest.approx(expected)


def test_repeating_a_patients_images_does_not_narrow_intervals():
    given, labels = answers(100, 3)
    repeated = intervals(given.repeat(5, axis=0), labels.repeat(5), np.arange(100).repeat(5))
    assert repeated.accuracy == pytest.approx(intervals(given, labels, np.arange(100)).accuracy)


def test_the_balanced_rule_favours_rare_classes_and_bears_noised_priors():
    assert balanced([[0.8, 0.2]], [900, 100]) == pytest.approx(np.array([[4 / 13, 9 / 13]]))
    assert balanced([[0.8, 0.1, 0.1]], [8, 1, -3]) == pytest.approx(np.full((1, 3), 1 / 3))


@quickly
@given(classes=st.integers(2, 12), count=st.integers(1, 6), seed=st.integers(0, 999), alike=st.booleans())
def test_no_patient_moves_histograms_past_the_sensitivity(classes, count, seed, alike):
    given, labels = answers(count, classes, seed=seed, sharpness=seed % 30)
    weights = np.random.default_rng(seed).dirichlet(np.ones(count))
    rows = np.zeros(count, int) if alike else np.arange(count)
    moved = np.linalg.norm(histograms(given[rows], labels[rows], weights))
    assert moved <= histogram_sensitivity(classes) * (1 + 1e-12)
    assert not alike or moved == pytest.approx(histogram_sensitivity(classes))


@pytest.mark.parametrize("sharpness", [0.3, 2, 5])
def test_sites_histograms_add_up_to_the_pooled_metrics(sharpness):
    given, labels = answers(900, 5, absent=1, sharpness=sharpness)
    summed = sum(histograms(given[site::3], labels[site::3], np.ones(300)) for site in range(3))
    released, exact = score_histograms(summed, 5), score(given, labels)
    assert np.array(released.confusion) == pytest.approx(np.array(exact.confusion))
    assert released.recall == pytest.approx(exact.recall)
    assert released.auc == pytest.approx(exact.auc, abs=0.015)
    assert released.loss == pytest.approx(exact.loss, rel=0.1)


def test_noise_does_not_bias_auc_or_invent_a_class():
    given, labels = answers(900, 5, absent=1)
    runs = [noised(histograms(given, labels, np.ones(900)), 5, 1.5, seed) for seed in range(100)]
    errors = np.array([run.auc for run in runs]) - score(given, labels).auc
    assert abs(np.median(errors)) < 0.006
    assert np.quantile(abs(errors), 0.8) < 0.02
    assert sum(run.recall[0] is None for run in runs) > 90


@quickly
@given(classes=st.integers(2, 6), multiplier=st.floats(0, 1000), seed=st.integers(0, 999))
def test_any_noise_leaves_metrics_in_range(classes, multiplier, seed):
    scores = noised(histograms(*answers(20, classes), np.ones(20)), classes, multiplier, seed)
    rates = [scores.accuracy, scores.balanced_accuracy, scores.auc, *scores.recall]
    rates += [value for point in scores.calibration for value in point[:2]]
    assert all(rate is None or 0 <= rate <= 1 for rate in rates)
    assert min(scores.images, scores.loss, np.min(scores.confusion)) >= 0
    assert all((np.diff(curve, axis=0) >= 0).all() for curve in scores.roc if curve)


def test_noise_does_not_pull_released_accuracy_towards_chance():
    random, labels = np.random.default_rng(0), np.arange(400) % 4
    answers = np.where(np.arange(400) < 348, labels, (labels + 1) % 4)
    exact = metrics.histograms(np.eye(4)[answers], labels, np.ones(400))
    noised = (exact + random.normal(0, 15, exact.shape) for _ in range(300))
    assert np.mean([metrics.score_histograms(each, 4).accuracy for each in noised]) == pytest.approx(
        0.87, abs=0.02
    )
