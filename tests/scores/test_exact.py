import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from fedward_core.errors import RangeError
from fedward_core.scores import curves, estimates
from fedward_core.scores.exact import METRICS, Answered
from fedward_core.scores.sheet import agreement_of
from fedward_core.tasks.multiclass import Multiclass
from tests.support.answers import answers


def answered(probabilities, labels, patients=None):
    patients = np.arange(len(labels)) if patients is None else patients
    return Answered.of(Multiclass(probabilities.shape[1]), probabilities, labels, patients)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@settings(max_examples=15, derandomize=True, deadline=None)
@given(classes=st.integers(2, 6), absent=st.integers(0, 2), seed=st.integers(0, 999), ties=st.booleans())
def test_exact_metrics_match_scikit_learn(classes, absent, seed, ties):
    classes += absent
    given, labels = answers(40, classes, seed=seed, absent=absent)
    if ties:
        given = np.random.default_rng(seed).multinomial(4, given) / 4
    scores, said, present = answered(given, labels).scores, given.argmax(axis=1), range(absent, classes)
    aucs = [reference.roc_auc_score(labels == c, given[:, c]) for c in present]
    recalls = reference.recall_score(labels, said, labels=present, average=None)
    assert (scores.cases, scores.left_out) == (40, list(range(absent)))
    assert scores.accuracy.value == pytest.approx(reference.accuracy_score(labels, said))
    assert scores.balanced_accuracy.value == pytest.approx(reference.balanced_accuracy_score(labels, said))
    assert scores.auc.value == pytest.approx(np.mean(aucs))
    assert [each.sensitivity.value for each in scores.classes[absent:]] == pytest.approx(recalls)
    assert (scores.confusion == reference.confusion_matrix(labels, said, labels=range(classes))).all()
    truth = labels == absent
    precision = estimates.average_precision(given[:, absent], truth, ~truth, np.arange(40))
    assert precision.value == pytest.approx(reference.average_precision_score(truth, given[:, absent]))


def test_curves_lie_on_scikit_learns():
    given, labels = answers(900, 3)
    model = answered(given, labels)
    counts = curves.counts_by_score(model, 1)
    false, true, _ = reference.roc_curve(labels == 1, given[:, 1], drop_intermediate=False)
    roc = curves.roc(*counts)
    assert set(roc) <= set(zip(false, true, strict=True))
    assert (roc[0], roc[-1], len(roc)) == ((0, 0), (1, 1), 101)
    precision, recall, _ = reference.precision_recall_curve(labels == 1, given[:, 1])
    assert set(curves.precision_recall(*counts)) <= set(zip(recall, precision, strict=True))
    seen, said = calibration_curve(labels == 1, given[:, 1], n_bins=10)
    found = [(each.predicted, each.observed.value) for each in curves.calibration(model, 1)]
    assert np.array(found) == pytest.approx(np.stack([said, seen], axis=1))


def test_one_class_has_no_auc_and_no_case_has_no_figure():
    given, labels = answers(10, 2, absent=1)
    one, none = answered(given, labels).scores, answered(given[:0], labels[:0]).scores
    assert (one.cases, one.auc, one.classes[0].sensitivity) == (10, None, None)
    assert (none.cases, none.accuracy, none.auc, none.left_out) == (0, None, None, [0, 1])


def test_a_diverged_model_is_an_error():
    with pytest.raises(RangeError, match="diverged"):
        answered(np.array([[np.nan, 0.5]]), np.array([0]))


def test_intervals_are_as_wide_as_a_bootstrap_over_patients():
    given, labels = answers(900, 3, sharpness=1)
    model, random = answered(given, labels, np.arange(900) // 3), np.random.default_rng(0)
    draws = (3 * random.integers(300, size=(200, 300, 1)) + np.arange(3)).reshape(200, -1)
    resampled = [[each.estimate(metric).value for metric in METRICS] for each in map(model.among, draws)]
    widths = [np.ptp(model.estimate(metric).interval) for metric in METRICS]
    assert widths == pytest.approx(2 * 1.96 * np.std(resampled, axis=0), rel=0.15)


def test_repeating_a_patients_images_does_not_narrow_intervals():
    given, labels = answers(100, 3)
    repeated = answered(given.repeat(5, axis=0), labels.repeat(5), np.arange(100).repeat(5))
    for metric in METRICS:
        assert repeated.estimate(metric).interval == pytest.approx(
            answered(given, labels).estimate(metric).interval
        )


def test_thirteen_right_answers_are_not_certainty():
    labels = np.arange(13) % 2
    model = answered(np.eye(2)[labels], labels)
    for metric in METRICS:
        assert model.estimate(metric).value == 1
        assert model.estimate(metric).interval[0] < 0.85


def test_a_figure_of_the_confusion_matrix_gets_the_interval_of_its_formula():
    confusion = np.array([[400.0, 100], [100, 400]])
    found = agreement_of(
        lambda cells: {"right": cells.trace() / cells.sum()},
        confusion,
        lambda slopes: (confusion * slopes**2).sum(),
    )
    assert found["right"].interval == pytest.approx(
        0.8 + 1.96 * np.array([-1, 1]) * (0.16 / 1000) ** 0.5, abs=0.002
    )


def test_the_balanced_rule_favours_rare_classes_and_bears_noised_priors():
    assert Multiclass(2).balance(np.array([[0.8, 0.2]]), [900, 100]) == pytest.approx(
        np.array([[4 / 13, 9 / 13]])
    )
    assert Multiclass(3).balance(np.array([[0.8, 0.1, 0.1]]), [8, 1, -3]) == pytest.approx(
        np.full((1, 3), 1 / 3)
    )
