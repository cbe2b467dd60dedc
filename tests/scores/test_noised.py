import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedward_core.errors import RangeError
from fedward_core.scores import curves
from fedward_core.scores.exact import METRICS, Answered
from fedward_core.scores.noised import score_released
from fedward_core.tasks.multiclass import Multiclass
from tests.support.answers import answers

quickly = settings(max_examples=15, derandomize=True, deadline=None)


def released(given, labels, noise, seed=0):
    task = Multiclass(given.shape[1])
    cells = task.histograms(given, labels, np.ones(len(labels)))
    return score_released(task, np.random.default_rng(seed).normal(cells, noise), noise)


def exact(given, labels):
    return Answered.of(Multiclass(given.shape[1]), given, labels, np.arange(len(labels))).scores


@quickly
@given(classes=st.integers(2, 12), count=st.integers(1, 6), seed=st.integers(0, 999), alike=st.booleans())
def test_no_patient_moves_histograms_past_the_sensitivity(classes, count, seed, alike):
    task, (given, labels) = Multiclass(classes), answers(count, classes, seed=seed, sharpness=seed % 30)
    weights = np.random.default_rng(seed).dirichlet(np.ones(count))
    rows = np.zeros(count, int) if alike else np.arange(count)
    moved = np.linalg.norm(task.histograms(given[rows], labels[rows], weights))
    assert moved <= task.histogram_sensitivity * (1 + 1e-12)
    assert not alike or moved == pytest.approx(task.histogram_sensitivity)


@pytest.mark.parametrize("sharpness", [0.3, 2, 5])
def test_sites_histograms_add_up_to_the_pooled_metrics(sharpness):
    task, (given, labels) = Multiclass(5), answers(900, 5, absent=1, sharpness=sharpness)
    summed = sum(task.histograms(given[site::3], labels[site::3], np.ones(300)) for site in range(3))
    found, true = score_released(task, summed, 0), exact(given, labels)
    assert found.confusion == pytest.approx(true.confusion)
    assert found.left_out == [0]
    assert found.balanced_accuracy.value == pytest.approx(true.balanced_accuracy.value)
    assert found.auc.value == pytest.approx(true.auc.value, abs=0.015)


def test_noise_does_not_bias_the_figures_or_invent_a_class():
    given, labels = answers(900, 5, absent=1)
    runs, true = [released(given, labels, 2.6, seed) for seed in range(40)], exact(given, labels)
    errors = np.array([run.auc.value for run in runs]) - true.auc.value
    assert abs(np.median(errors)) < 0.006
    assert np.quantile(abs(errors), 0.8) < 0.02
    assert np.mean([run.accuracy.value for run in runs]) == pytest.approx(true.accuracy.value, abs=0.01)
    assert all(run.left_out == [0] for run in runs)


def test_a_mean_allows_for_any_result_in_a_class_that_is_lost():
    labels = np.append(np.arange(3000) % 3, [3, 3])
    always_wrong_on_the_rare = np.eye(4)[labels % 3]
    found = released(always_wrong_on_the_rare, labels, 2)
    assert found.left_out == [3]
    assert found.balanced_accuracy.interval[0] <= 0.75


def test_no_mean_over_classes_is_given_when_most_are_lost():
    labels = np.zeros(500, int)
    found = released(np.eye(4)[labels], labels, 2)
    assert (found.accuracy.value, found.balanced_accuracy, found.auc) == (
        pytest.approx(1, abs=0.05),
        None,
        None,
    )


@pytest.mark.parametrize("cases", [0, 30])
def test_a_few_cases_under_much_noise_give_no_figure(cases):
    given, labels = answers(cases, 4)
    runs = [released(given, labels, 12, seed) for seed in range(20)]
    assert not any(getattr(run, metric) for run in runs for metric in METRICS)


@quickly
@given(classes=st.integers(2, 6), noise=st.floats(0, 10), seed=st.integers(0, 999))
def test_any_noise_leaves_figures_in_range(classes, noise, seed):
    scores = released(*answers(200, classes), noise, seed)
    found = [getattr(scores, metric) for metric in METRICS]
    found += [figure for each in scores.classes for figure in (each.sensitivity, each.specificity, each.auc)]
    assert all(0 <= each.interval[0] <= each.value <= each.interval[1] <= 1 for each in found if each)
    assert min(scores.cases, scores.confusion.min()) >= 0
    roc = curves.roc(*np.random.default_rng(seed).normal(5, noise, (2, 20)))
    assert not roc or (np.diff(roc, axis=0) >= 0).all()


def test_histograms_of_another_shape_are_refused():
    with pytest.raises(RangeError, match="4 classes"):
        score_released(Multiclass(4), np.zeros(10), 1)
