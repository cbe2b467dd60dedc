"""What must hold for each registered task."""

import numpy as np
import pytest
import torch

from fedward_core.errors import PlanError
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
    released = task.score_histograms(task.histograms(given, labels, np.ones(200)))
    assert released.accuracy == pytest.approx(task.score(given, labels).accuracy)


def test_the_plan_names_the_task():
    plan = plan_of()
    assert plan.task == TASKS["multiclass"](len(plan.settings.classes))
    with pytest.raises(PlanError, match='"regression" is not a task'):
        StudySettings.parse({"task": "regression"}, source="settings")
