"""The figures by which clinicians judge a test, for each class against the rest."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedward_core.scores import estimates
from fedward_core.scores.curves import CalibrationBin, calibration
from fedward_core.scores.estimates import Estimate, Floats, mean_of
from fedward_core.scores.exact import METRICS, Answered
from fedward_core.scores.sheet import Scores


@dataclass(frozen=True)
class ClinicalClass:
    """One class. A figure is None where it has no case to rest on."""

    cases: int
    figures: dict[str, Estimate | None]
    """`sensitivity`, `specificity`, `ppv`, `npv`, `auc`, `average_precision`, `brier` and `prevalence`."""
    mean_probability: float | None
    """A calibrated model's is close to the prevalence."""
    calibration: tuple[CalibrationBin, ...]


@dataclass(frozen=True)
class ClinicalScores:
    """One model on one set of cases."""

    patients: int
    scores: Scores
    figures: dict[str, Estimate | None]
    """`accuracy`, `balanced_accuracy`, `auc`, `brier`, and any of the task's own."""
    classes: tuple[ClinicalClass, ...]

    @classmethod
    def of(cls, answered: Answered) -> Self:
        scores = answered.scores
        errors = (answered.probabilities.T - answered.positive) ** 2
        figures = {metric: getattr(scores, metric) for metric in METRICS} | {
            "brier": _brier(answered, errors)
        }
        classes = tuple(_one_class(answered, index, errors[index]) for index in range(len(errors)))
        return cls(answered.patient_count, scores, figures | scores.agreement, classes)


def _one_class(answered: Answered, index: int, errors: Floats) -> ClinicalClass:
    positive, negative, named = answered.positive[index], answered.negative[index], answered.named[index]
    known, given, basic = (
        positive | negative,
        answered.probabilities[:, index],
        answered.scores.classes[index],
    )

    def share(values: np.ndarray, among: np.ndarray) -> Estimate | None:
        return mean_of([estimates.share(values, among, answered.patients)])

    figures = {
        "sensitivity": basic.sensitivity,
        "specificity": basic.specificity,
        "ppv": share(positive, known & named),
        "npv": share(negative, known & ~named),
        "auc": basic.auc,
        "average_precision": mean_of(
            [estimates.average_precision(given, positive, negative, answered.patients)]
        ),
        "brier": share(errors, known),
        "prevalence": share(positive, known),
    }
    mean = float(given[known].mean()) if known.any() else None
    return ClinicalClass(int(positive.sum()), figures, mean, calibration(answered, index))


def _brier(answered: Answered, errors: Floats) -> Estimate | None:
    """On scikit-learn's scale: among more than two exclusive classes, the sum over them, and otherwise the mean."""
    known = answered.positive | answered.negative
    summed, marks = (errors * known).sum(axis=0), known.sum(axis=0)
    is_sum = answered.scores.confusion is not None and len(errors) > 2
    found = mean_of(
        [estimates.share(summed / (2 if is_sum else marks.clip(1)), marks > 0, answered.patients)]
    )
    if found and is_sum:  # It was halved, to lie between 0 and 1.
        return Estimate(2 * found.value, (2 * found.interval[0], 2 * found.interval[1]))
    return found
