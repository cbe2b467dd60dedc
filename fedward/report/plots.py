"""What the charts of the report and the evaluation show. A list of charts is empty if there is nothing to draw."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from clients.results import CurvePoint, mean_curve
from fedward.report.charts import Axis, Chart, against_diagonal, by_round
from fedward.report.comparison import Comparison
from fedward_core.scores import curves
from fedward_core.scores.exact import METRICS, Answered
from fedward_core.scores.histograms import ReleasedCounts
from fedward_core.scores.sheet import Scores

_FEWEST_IN_A_BIN = 5
_MISTAKES = 12


def of_curves(by_site: dict[str, list[CurvePoint]]) -> list[Chart]:
    """Validation accuracy and loss by round."""
    if not by_site:
        return []
    return [
        by_round(
            title,
            y,
            {site: [(p.round, getattr(p, key)) for p in curve] for site, curve in by_site.items()},
            style,
            overall=mean_curve(by_site.values(), key) if len(by_site) > 1 else [],
        )
        for key, title, y, style in (
            ("accuracy", "Validation accuracy", "Accuracy", ".0%"),
            ("loss", "Validation loss", "Loss", "g"),
        )
    ]


def of_roc(answered: Answered, classes: Sequence[str]) -> list[Chart]:
    """Each class's ROC curve."""
    return _roc(
        {name: curves.roc(*curves.counts_by_score(answered, index)) for index, name in enumerate(classes)}
    )


def of_noised_roc(tally: ReleasedCounts, scores: Scores, classes: Sequence[str]) -> list[Chart]:
    """ROC curves from released counts, for the classes whose AUC shows through the noise."""
    shown = [index for index, each in enumerate(scores.classes) if each.auc]
    return _roc({classes[index]: curves.roc(tally.own[index], tally.others[index]) for index in shown})


def of_precision_recall(answered: Answered, classes: Sequence[str]) -> list[Chart]:
    """Each class's PPV against its sensitivity."""
    lines = {
        name: curves.precision_recall(*curves.counts_by_score(answered, i)) for i, name in enumerate(classes)
    }
    chart = Chart(
        "Precision and recall", Axis.share("Sensitivity (recall)"), Axis.share("PPV (precision)"), lines
    )
    return [chart] if any(lines.values()) else []


def of_calibration(answered: Answered, classes: Sequence[str]) -> list[Chart]:
    """How often each class was there, against the probability that it was given."""
    lines = {
        name: [
            (b.predicted, b.observed.value)
            for b in curves.calibration(answered, i)
            if b.cases >= _FEWEST_IN_A_BIN
        ]
        for i, name in enumerate(classes)
    }
    chart = against_diagonal(
        "Calibration of each class", "Probability given", "How often it was there", lines, dots=True
    )
    return [chart] if any(lines.values()) else []


def of_epsilon(spent: dict[int, float], limit: float, per_unit: str) -> list[Chart]:
    """The ε spent by round, under the plan's limit."""
    return (
        [by_round(f"ε spent on training, {per_unit}", "ε", {"": sorted(spent.items())}, limit=limit)]
        if spent
        else []
    )


def scale_of(comparisons: Iterable[Comparison]) -> dict[str, float]:
    """Where each metric's interval bars begin. They end at 1, and are alike for all hospitals."""
    lowest = dict.fromkeys(METRICS, 0.9)
    for found in comparisons:
        for metric in METRICS:
            measure = getattr(found, metric)
            drawn = filter(None, (measure.shared, measure.adapted, measure.alone, measure.own))
            lowest[metric] = min([lowest[metric], *(each.interval[0] for each in drawn)])
    return {metric: math.floor(10 * value) / 10 for metric, value in lowest.items()}


def commonest_mistakes(scores: Scores, classes: Sequence[str]) -> list[tuple[str, str, float]]:
    """The true class, the answer and the count, for when there are too many classes to read the matrix."""
    if scores.confusion is None:
        return []
    wrong = scores.confusion * (1 - np.eye(len(classes)))
    rows, columns = np.unravel_index(np.argsort(-wrong, axis=None, kind="stable")[:_MISTAKES], wrong.shape)
    cells = zip(rows.tolist(), columns.tolist(), wrong[rows, columns].tolist(), strict=True)
    return [(classes[row], classes[column], count) for row, column, count in cells if count >= 0.5]


def _roc(lines: dict[str, curves.Points]) -> list[Chart]:
    chart = against_diagonal("ROC, each class against the rest", "1 − specificity", "Sensitivity", lines)
    return [chart] if any(lines.values()) else []
