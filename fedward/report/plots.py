"""What the report's charts show."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from clients.results import CurvePoint
from fedward.report.charts import Chart, against_diagonal, by_round
from fedward_core.metrics import Scores

_FEWEST_IN_A_BIN = 5
_MISTAKES = 12


def of_curves(curves: dict[str, list[CurvePoint]]) -> list[Chart]:
    if not curves:
        return []
    return [
        by_round(
            title,
            y,
            {site: [(p.round, getattr(p, key)) for p in curve] for site, curve in curves.items()},
            style,
            overall=_over_all_sites(curves, key),
        )
        for key, title, y, style in (
            ("accuracy", "Validation accuracy", "Accuracy", ".0%"),
            ("loss", "Validation loss", "Cross-entropy", "g"),
        )
    ]


def of_scores(scores: Scores, classes: Sequence[str]) -> list[Chart]:
    roc = {name: points for name, points in zip(classes, scores.roc, strict=True) if points}
    bins = [(said, seen) for said, seen, count in scores.calibration if count >= _FEWEST_IN_A_BIN]
    charts = [
        against_diagonal(
            "ROC, each class against the rest", "False positive rate", "True positive rate", roc
        ),
        against_diagonal(
            "Calibration",
            "Probability given to a class",
            "How often it was right",
            {"": bins} if bins else {},
            dots=True,
        ),
    ]
    return [chart for chart in charts if chart.lines]


def of_epsilon(spent: dict[int, float], limit: float) -> list[Chart]:
    return (
        [by_round("ε spent on training patients", "ε", {"": sorted(spent.items())}, limit=limit)]
        if spent
        else []
    )


def commonest_mistakes(scores: Scores, classes: Sequence[str]) -> list[tuple[str, str, float]]:
    """The true class, the answer and the count, for when there are too many classes to read the matrix."""
    wrong = np.array(scores.confusion) * (1 - np.eye(len(classes)))
    rows, columns = np.unravel_index(np.argsort(-wrong, axis=None, kind="stable")[:_MISTAKES], wrong.shape)
    cells = zip(rows, columns, wrong[rows, columns].tolist(), strict=True)
    return [(classes[row], classes[column], count) for row, column, count in cells if count >= 0.5]


def _over_all_sites(curves: dict[str, list[CurvePoint]], key: str) -> list[tuple[float, float]]:
    if len(curves) < 2:
        return []
    rounds = defaultdict(list)
    for curve in curves.values():
        for point in curve:
            rounds[point.round].append((getattr(point, key), point.images))
    return [
        (round_, sum(value * images for value, images in pairs) / sum(images for _, images in pairs))
        for round_, pairs in sorted(rounds.items())
    ]
