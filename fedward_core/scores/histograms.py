"""The fixed bins into which sites count scores for release, and the counts that a task reads back from them."""

from dataclasses import dataclass

import numpy as np

from fedward_core.scores.estimates import Floats, Numbers

BINS = 20
# The edges are log-odds relative to chance, closest near it, where the answers of a weakly trained model lie.
_INNER_EDGES = 0.3 * np.sinh(np.linspace(-5.1, 4.2, BINS + 1))[1:-1]


def bin_of(probabilities: Floats, *, alternatives: int) -> Numbers:
    """Each probability's bin, where chance is 1 in `alternatives`. The bins are fixed, so they reveal nothing."""
    edges = 1 / (1 + (alternatives - 1) * np.exp(-_INNER_EDGES))
    return edges.searchsorted(probabilities)


@dataclass(frozen=True)
class ReleasedCounts:
    """The counts in a sum of released histograms.

    Every field must be linear in the histograms: no clipping, even of a count that noise made negative.
    Noise then cancels in sums, and its effect on each figure can be worked out.
    """

    cases: float
    right: float
    """Accuracy is `right` / `cases`."""
    positives: Floats
    """By class, the cases that show it."""
    found: Floats
    """By class, the positives that the model named."""
    negatives: Floats
    cleared: Floats
    """By class, the negatives for which the model did not name it."""
    own: Floats
    """Classes x bins: the scores of each class's positives. A row adds up to its `positives`."""
    others: Floats
    """The same for its negatives."""
    confusion: Floats | None = None
    """Rows are true classes and columns are answers, if each case has just one of each."""


def with_totals(rows: Floats, totals: Floats) -> Floats:
    """The nearest rows that add up to `totals`."""
    return rows + (totals - rows.sum(axis=1))[:, None] / rows.shape[1]
