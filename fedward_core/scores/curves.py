"""One class against the rest at every threshold: its ROC and precision-recall curves, and its calibration."""

from dataclasses import dataclass

import numpy as np

from fedward_core.scores import estimates
from fedward_core.scores.estimates import Estimate, Floats
from fedward_core.scores.exact import Answered

Points = tuple[tuple[float, float], ...]

_MOST_POINTS = 101


@dataclass(frozen=True)
class CalibrationBin:
    """The cases whose probability for a class lies in one tenth of the range."""

    cases: int
    predicted: float
    """Their mean probability."""
    observed: Estimate
    """The share of them that show the class."""


def counts_by_score(answered: Answered, index: int) -> tuple[Floats, Floats]:
    """How many positive and how many negative cases of a class have each score, from the lowest score up."""
    positive, negative = answered.positive[index], answered.negative[index]
    known = positive | negative
    levels = np.unique(answered.probabilities[known, index], return_inverse=True)[1]
    own, others = (np.bincount(levels, side[known]).astype(np.float64) for side in (positive, negative))
    return own, others


def roc(positives: Floats, negatives: Floats) -> Points:
    """(1 - specificity, sensitivity) from counts by rising score. Dips that noise made are levelled out."""
    if min(positives.sum(), negatives.sum()) <= 0:
        return ()
    true, false = (_rising(np.append(0, side[::-1].cumsum()) / side.sum()) for side in (positives, negatives))
    kept = np.unique((true + false).searchsorted(np.linspace(0, 2, _MOST_POINTS)[:-1]))
    return (*zip(false[kept].tolist(), true[kept].tolist(), strict=True), (1.0, 1.0))


def precision_recall(positives: Floats, negatives: Floats) -> Points:
    """(sensitivity, PPV) from exact counts by rising score."""
    if min(positives.sum(), negatives.sum()) <= 0:
        return ()
    found, flagged = positives[::-1].cumsum(), (positives + negatives)[::-1].cumsum()
    kept = np.unique(found.searchsorted(np.linspace(min(found[-1], 1), found[-1], _MOST_POINTS)))
    return tuple(zip((found / found[-1])[kept].tolist(), (found / flagged)[kept].tolist(), strict=True))


def calibration(answered: Answered, index: int) -> tuple[CalibrationBin, ...]:
    """For one class alone. Pooling the classes would let the common ones hide a rare one's errors."""
    given, positive = answered.probabilities[:, index], answered.positive[index]
    known = positive | answered.negative[index]
    tenths = np.linspace(0, 1, 11)[1:-1].searchsorted(given)
    bins = []
    for tenth in np.unique(tenths[known]):
        among = known & (tenths == tenth)
        if observed := estimates.mean_of([estimates.share(positive, among, answered.patients)]):
            bins.append(CalibrationBin(int(among.sum()), float(given[among].mean()), observed))
    return tuple(bins)


def _rising(curve: Floats) -> Floats:
    inside = curve.clip(0, 1)
    return (np.maximum.accumulate(inside) + np.minimum.accumulate(inside[::-1])[::-1]) / 2
