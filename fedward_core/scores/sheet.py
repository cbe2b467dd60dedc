"""One model's scores on one set of cases. A figure is None if it is undefined, or lost in the noise."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fedward_core.scores.estimates import DEVIATIONS, Estimate, Floats

Agreement = Callable[[Floats], dict[str, float]]


@dataclass(frozen=True)
class ClassScores:
    """One class against the rest."""

    cases: float
    """How many cases show the class."""
    found: float
    """How many of those the model named."""
    sensitivity: Estimate | None
    specificity: Estimate | None
    auc: Estimate | None


@dataclass(frozen=True)
class Scores:
    """Accuracy and the means over classes, with each class's own figures."""

    exact: bool
    """True if computed from the cases themselves, so outside the privacy guarantee."""
    cases: int
    """Noised counts weigh each patient 1, so there this counts patients."""
    accuracy: Estimate | None
    balanced_accuracy: Estimate | None
    auc: Estimate | None
    classes: tuple[ClassScores, ...]
    confusion: Floats | None
    """Rows are true classes and columns are answers. None if a case can show several classes."""
    agreement: dict[str, Estimate] = field(default_factory=dict)
    """The task's own figures, such as kappa."""

    @property
    def left_out(self) -> list[int]:
        """The classes that the means do not rest on: those with no case, or lost in the noise."""
        return [index for index, each in enumerate(self.classes) if each.sensitivity is None]


def agreement_of(
    agreement: Agreement, confusion: Floats, variance_along: Callable[[Floats], float]
) -> dict[str, Estimate]:
    """Figures of a confusion matrix, with intervals by the delta method.

    `variance_along(slopes)` is the variance of the sum of the matrix's cells, each times its slope.
    """
    values = agreement(confusion) if confusion.sum() > 0 else {}
    if not values:
        return {}
    # Four imagined cases, spread over all cells, keep a perfect score from looking certain.
    imagined = np.full(confusion.shape, 4 / confusion.size)
    smoothed, step = confusion + imagined, 1e-4
    middle = agreement(smoothed)
    nudged = [agreement(smoothed + step * cell.reshape(smoothed.shape)) for cell in np.eye(smoothed.size)]
    estimates = {}
    for name, value in values.items():
        slopes = np.reshape([each[name] - middle[name] for each in nudged], smoothed.shape) / step
        reach = DEVIATIONS * (variance_along(slopes) + float((imagined * slopes**2).sum())) ** 0.5
        if np.isfinite([value, reach]).all():
            low, high = min(middle[name] - reach, value), max(middle[name] + reach, value)
            # No model does better than one that is always right.
            best = agreement(np.diag(smoothed.sum(axis=1)))[name]
            estimates[name] = Estimate(
                value, (low, min(high, best)) if best > middle[name] else (max(low, best), high)
            )
    return estimates
