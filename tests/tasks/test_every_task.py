"""What must hold for each registered task."""

import numpy as np
import pytest
import torch

from fedward_core.errors import PlanError
from fedward_core.scores.exact import METRICS, Answered
from fedward_core.scores.noised import score_released
from fedward_core.settings import StudySettings
from fedward_core.tasks import TASKS
from tests.support.plans import plan_of

CLASSES = 4


@pytest.fixture(params=TASKS)
def task(request):
    return TASKS[request.param](CLASSES)


def cases(task, count, seed=0):
    """Logits, and labels that another model would answer."""
    logits, others = np.random.default_rng(seed).normal(0, 3, (2, count, task.outputs))
    return logits, task.decide(task.probabilities(others))


def test_numpy_and_torch_give_the_same_probabilities_even_for_huge_logits(task):
    logits = cases(task, 20)[0] * np.geomspace(0.01, 1000, 20)[:, None]
    probabilities = task.probabilities(logits)
    assert probabilities.shape == (20, CLASSES)
    assert probabilities == pytest.approx(task.tensor_probabilities(torch.tensor(logits)).numpy())


def test_loss_is_a_sum_over_cases(task):
    logits, labels = map(torch.tensor, cases(task, 6))
    each = [task.loss(logits[row : row + 1], labels[row : row + 1]).item() for row in range(6)]
    assert task.loss(logits, labels).item() == pytest.approx(sum(each))


@pytest.mark.parametrize("count", [1, 2, 7])
def test_one_patient_moves_each_release_by_at_most_its_bound(task, count):
    for seed in range(20):
        logits, labels = cases(task, count, seed)
        given, weights = task.probabilities(logits), np.full(count, 1 / count)
        counts = task.count_labels(labels, weights)
        assert counts.shape == (task.count_length,)
        assert np.linalg.norm(counts) <= 1 + 1e-9
        assert np.linalg.norm(task.histograms(given, labels, weights)) <= task.histogram_sensitivity + 1e-9
        for truth in (labels, task.decide(given)):
            for tally in (task.count_hits(given, truth, weights), task.count_strata(truth, weights)):
                assert tally.shape == (task.strata,)
                assert np.abs(tally).sum() <= 1 + 1e-9


def test_counts_give_back_the_priors_and_the_number_of_patients(task):
    labels = task.labels_of_classes(np.repeat(np.arange(CLASSES), [10, 20, 30, 40]))
    priors, total = task.read_counts(task.count_labels(labels, np.ones(100)), floor=0.5)
    assert priors == pytest.approx([0.1, 0.2, 0.3, 0.4])
    assert total == pytest.approx(100)


def test_released_histograms_give_the_exact_accuracy_when_there_is_no_noise(task):
    logits, labels = cases(task, 200)
    given = task.probabilities(logits)
    released = score_released(task, task.histograms(given, labels, np.ones(200)), noise=0)
    exact = Answered.of(task, given, labels, np.arange(200)).scores
    for metric in METRICS:
        assert getattr(released, metric).value == pytest.approx(getattr(exact, metric).value, abs=0.01)
    for noised, true in zip(released.classes, exact.classes, strict=True):
        assert noised.sensitivity.value == pytest.approx(true.sensitivity.value)
        assert noised.specificity.value == pytest.approx(true.specificity.value)


def test_a_tally_is_linear_in_the_histograms(task):
    first, second = np.random.default_rng(0).normal(0, 5, (2, task.histogram_length))
    tallies = (vars(task.tally(cells)).values() for cells in (first, second, first - 2 * second))
    for a, b, combined in zip(*tallies, strict=True):
        assert combined is None or combined == pytest.approx(a - 2 * b)


def test_logits_undo_probabilities(task):
    given = task.probabilities(cases(task, 30)[0])
    assert task.probabilities(task.logits(given)) == pytest.approx(given, abs=1e-6)
    assert np.isfinite(task.logits(task.probabilities(1000 * cases(task, 30)[0]))).all()


def test_an_overruled_answer_names_the_class_just_where_told(task):
    given, named = task.probabilities(cases(task, 60)[0]), np.arange(60) % 2 == 0
    for index in range(CLASSES):
        assert (task.indicators(task.overrule(given, index, named))[:, index] == named).all()


def test_the_plan_names_the_task():
    plan = plan_of()
    assert plan.task == TASKS["multiclass"](len(plan.settings.classes))
    with pytest.raises(PlanError, match='"regression" is not a task'):
        StudySettings.parse({"task": "regression"}, source="settings")
