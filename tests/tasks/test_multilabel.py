import numpy as np
import pytest
import torch
from sklearn import metrics

from fedward_core.scores.exact import Answered
from fedward_core.scores.noised import score_released
from fedward_core.tasks.multilabel import Multilabel

TASK = Multilabel(5)


def findings(count, *, unmarked=0.0, seed=0):
    """Probabilities of findings from rare to common, and labels drawn from them."""
    random = np.random.default_rng(seed)
    given = TASK.probabilities(random.normal([-4.5, -3.5, -2.5, -1, 1], 1.2, (count, 5)))
    labels = (random.random(given.shape) < given).astype(np.int64)
    return given, np.where(random.random(given.shape) < unmarked, -1, labels)


def test_figures_match_scikit_learn():
    given, labels = findings(1500)
    answers, scores = TASK.decide(given), Answered.of(TASK, given, labels, np.arange(1500)).scores
    assert scores.auc.value == pytest.approx(metrics.roc_auc_score(labels, given, average="macro"))
    assert scores.accuracy.value == pytest.approx(1 - metrics.hamming_loss(labels, answers))
    balanced = [metrics.balanced_accuracy_score(*pair) for pair in zip(labels.T, answers.T, strict=True)]
    assert scores.balanced_accuracy.value == pytest.approx(np.mean(balanced))
    recalls = metrics.recall_score(labels, answers, average=None)
    assert [each.sensitivity.value for each in scores.classes] == pytest.approx(recalls)
    loss = sum(metrics.log_loss(*pair, normalize=False) for pair in zip(labels.T, given.T, strict=True))
    assert TASK.loss(torch.tensor(TASK.logits(given)), torch.tensor(labels)).item() == pytest.approx(loss)


def test_exact_and_released_aucs_leave_out_missing_marks_and_resolve_rare_findings():
    given, labels = findings(4000, unmarked=0.3)
    expected = [metrics.roc_auc_score(y[y >= 0], p[y >= 0]) for y, p in zip(labels.T, given.T, strict=True)]
    exact = Answered.of(TASK, given, labels, np.arange(4000)).scores
    assert [each.auc.value for each in exact.classes] == pytest.approx(expected)
    released = score_released(TASK, TASK.histograms(given, labels, np.ones(4000)), noise=0)
    assert [each.auc.value for each in released.classes] == pytest.approx(expected, abs=0.015)
    assert released.accuracy.value == pytest.approx(exact.accuracy.value)


def test_a_finding_without_marks_gets_no_gradient_and_no_say_in_its_prior():
    given, labels = findings(600)
    partly = labels.copy()
    partly[:400, 4] = -1
    logits = torch.tensor(TASK.logits(given), requires_grad=True)
    TASK.loss(logits, torch.tensor(partly)).backward()
    assert not logits.grad[:400, 4].any()
    assert logits.grad[:, :4].all()
    priors, total = TASK.read_counts(TASK.count_labels(partly, np.ones(600)), floor=0.01)
    assert priors == pytest.approx([*labels[:, :4].mean(axis=0), labels[400:, 4].mean()])
    assert total == pytest.approx(600)


@pytest.mark.parametrize("marks", [[1] * 5, [0] * 5, [-1] * 5, [1, -1, 0, -1, 1]])
@pytest.mark.parametrize("probability", [0.0, 0.5, 1.0])
def test_the_bounds_on_releases_hold_for_the_most_extreme_patients(marks, probability):
    given, labels, weights = np.full((3, 5), probability), np.tile(marks, (3, 1)), np.full(3, 1 / 3)
    assert np.linalg.norm(TASK.count_labels(labels, weights)) <= 1 + 1e-9
    assert (
        TASK.count_hits(given, labels, weights).sum() <= TASK.count_strata(labels, weights).sum() <= 1 + 1e-9
    )
    moved = np.linalg.norm(TASK.histograms(given, labels, weights))
    assert moved <= TASK.histogram_sensitivity + 1e-9
    assert -1 in marks or moved == pytest.approx(TASK.histogram_sensitivity)


def test_the_balanced_rule_names_a_finding_that_is_likelier_than_its_prior():
    given, priors = findings(50)[0], np.array([0.01, 0.05, 0.1, 0.3, 0.7], np.float32)
    assert (TASK.decide(TASK.balance(given, priors)) == (given > priors)).all()
