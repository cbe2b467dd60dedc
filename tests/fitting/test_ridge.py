import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from fedward_core.fitting import noise
from fedward_core.fitting.blend import reweighted
from fedward_core.fitting.lbfgs import minimise
from fedward_core.fitting.ridge import LabelledFeatures, LinearLayer, Refitter
from fedward_core.tasks import TASKS

TASK, WIDTH = TASKS["multiclass"](4), 300
_RANDOM = np.random.default_rng(0)
_MIXING = _RANDOM.normal(size=(20, WIDTH))
_TRUTH = _RANDOM.normal(size=(20, 4))
_SCALES = np.geomspace(0.01, 10, WIDTH)
IDEAL = LinearLayer((np.linalg.pinv(_MIXING) @ _TRUTH / _SCALES[:, None]).astype("f4"), np.zeros(4, "f4"))


def cases(count, seed, task=TASK, bias=0):
    """Generated features of very unequal scales, which follow from 20 hidden causes."""
    random = np.random.default_rng(seed)
    causes = random.normal(size=(count, 20))
    features = (causes @ _MIXING + random.normal(0, 2, (count, WIDTH))) * _SCALES
    labels = task.decide(task.probabilities(20 * (causes @ _TRUTH + bias + random.gumbel(size=(count, 4)))))
    return LabelledFeatures(features.astype("f4"), labels, np.arange(count))


def accuracy(layer, test, task=TASK):
    return task.right(task.decide(task.probabilities(layer.logits(test.features))), test.labels).mean()


@pytest.mark.parametrize(("train", "val"), [(60, 12), (500, 100)])
def test_alone_matches_scikit_learn_at_its_best_setting(train, val):
    train, test = cases(train, 1), cases(2000, 3)
    scaler = StandardScaler().fit(train.features)
    best = max(
        LogisticRegression(C=strength, tol=1e-3)
        .fit(scaler.transform(train.features), train.labels)
        .score(scaler.transform(test.features), test.labels)
        for strength in (0.003, 0.03, 0.3)
    )
    assert accuracy(Refitter(TASK, train, cases(val, 2), unseen=True).alone(), test) > best - 0.02


@pytest.mark.parametrize("count", [1, 3, 12, 40])
def test_a_small_site_keeps_what_the_shared_model_knows(count):
    refitter, test = Refitter(TASK, cases(count, 1), cases(count // 5, 2), unseen=True), cases(1000, 3)
    assert (
        accuracy(refitter.adapted(IDEAL), test)
        > accuracy(IDEAL, test) - 0.03
        > accuracy(refitter.alone(), test)
    )


def test_a_site_with_another_mix_of_classes_gains_by_adapting():
    train, val, test = (cases(count, count, bias=[5, 0, 0, -5]) for count in (300, 100, 1000))
    assert (
        accuracy(Refitter(TASK, train, val, unseen=True).adapted(IDEAL), test) > accuracy(IDEAL, test) + 0.05
    )


def test_a_shared_model_that_is_wrong_here_is_dropped():
    refitter, test = Refitter(TASK, cases(300, 1), cases(100, 2), unseen=True), cases(1000, 3)
    poisoned = LinearLayer(-5 * IDEAL.weight, IDEAL.bias)
    assert accuracy(refitter.adapted(poisoned), test) == accuracy(refitter.alone(), test) > 0.7


@pytest.mark.parametrize("name", ["multilabel", "ordinal"])
def test_every_task_can_be_fitted(name):
    task = TASKS[name](4)
    refitter = Refitter(task, cases(300, 1, task), cases(50, 2, task), unseen=True)
    test = cases(500, 3, task)
    assert min(accuracy(layer, test, task) for layer in (refitter.alone(), refitter.adapted(IDEAL))) > 0.6


def test_a_finding_that_the_site_never_labels_is_not_named_by_its_alone_model():
    task = TASKS["multilabel"](4)
    train, val = cases(100, 1, task), cases(20, 2, task)
    train.labels[:, 0] = val.labels[:, 0] = -1
    layer = Refitter(task, train, val, unseen=True).alone()
    assert not task.decide(task.probabilities(layer.logits(train.features)))[:, 0].any()


def test_minimise_solves_an_ill_conditioned_quadratic():
    root = np.random.default_rng(0).normal(size=(30, 10)) * np.geomspace(1, 100, 10)
    hessian = root.T @ root
    found = minimise(
        lambda x: (x @ hessian @ x / 2 - x.sum(), hessian @ x - 1),
        np.zeros(10),
        hessian.diagonal(),
        tolerance=1e-14,
    )
    assert found == pytest.approx(np.linalg.solve(hessian, np.ones(10)), abs=1e-6)


def test_reweighting_follows_many_cases_and_hardly_a_few():
    truth = TASK.indicators(np.arange(400) % 4)
    answers = 0.2 + 0.2 * np.array([truth, np.roll(truth, 1, axis=1)])
    assert reweighted(answers, truth, np.full(2, 0.5)) == pytest.approx([1, 0])
    assert reweighted(answers[:, :1], truth[:1], np.full(2, 0.5)) == pytest.approx([0.5, 0.5], abs=0.06)


def test_the_estimated_noise_is_that_of_repeated_noisy_training():
    """On a quadratic loss the first-order estimate should be exact."""
    random, steps = np.random.default_rng(0), np.linspace(3, 0, 40)
    features = (random.normal(size=(200, 12)) * np.geomspace(0.02, 1, 12)).astype("f4")
    weights = velocity = np.zeros((12, 2000))
    for step in steps:
        gradient = 0.1 * features.T @ features @ weights / 200 + random.normal(0, 0.01, weights.shape)
        velocity = 0.9 * velocity + gradient
        weights = weights - step * velocity
    changes = noise.logit_changes(
        features, features, outputs=50, curvature=0.1, steps=steps, momentum=0.9, noise=0.01
    )
    assert changes.std() == pytest.approx((features @ weights).std(), rel=0.05)
