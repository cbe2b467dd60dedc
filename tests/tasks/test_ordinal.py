import numpy as np
import pytest
import torch
from sklearn import metrics

from fedward_core.scores.exact import Answered
from fedward_core.scores.noised import score_released
from fedward_core.tasks.ordinal import Ordinal

TASK = Ordinal(5)


def test_kappa_and_mean_absolute_error_match_scikit_learn_exactly_and_as_released():
    random = np.random.default_rng(0)
    labels = random.integers(5, size=300)
    given = TASK.probabilities(random.normal(size=(300, 5)) - abs(labels[:, None] - np.arange(5)))
    answers = np.rint(given @ np.arange(5))
    expected = {
        "kappa": metrics.cohen_kappa_score(labels, answers, weights="quadratic"),
        "mean_absolute_error": metrics.mean_absolute_error(labels, answers),
    }
    exact = Answered.of(TASK, given, labels, np.arange(300)).scores
    released = score_released(TASK, TASK.histograms(given, labels, np.ones(300)), noise=0)
    for scores in (exact, released):
        assert {name: figure.value for name, figure in scores.agreement.items()} == pytest.approx(expected)


def test_a_far_miss_costs_more_than_a_near_one():
    losses = [TASK.loss(4 * torch.eye(5)[[answer]], torch.tensor([0])).item() for answer in range(5)]
    assert (np.diff(losses) > 1).all()


def test_the_true_probabilities_have_the_least_expected_loss():
    true = torch.tensor([0.4, 0.05, 0.3, 0.05, 0.2], dtype=torch.float64)
    logits = true.log()[None].requires_grad_()
    sum(share * TASK.loss(logits, torch.tensor([grade])) for grade, share in enumerate(true)).backward()
    assert logits.grad.abs().max() < 1e-12


def test_huge_logits_give_a_finite_loss_and_gradient():
    logits = torch.tensor([[1e4, 0, 0, 0, -1e4]], requires_grad=True)
    (loss := TASK.loss(logits, torch.tensor([4]))).backward()
    assert loss.isfinite()
    assert logits.grad.isfinite().all()


def test_kappa_is_left_out_where_every_case_and_answer_has_one_grade():
    scores = Answered.of(TASK, np.eye(5)[[2, 2]], np.array([2, 2]), np.arange(2)).scores
    assert "kappa" not in scores.agreement
