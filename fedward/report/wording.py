"""Figures as text, alike on a page and in the terminal."""

import math
from collections.abc import Sequence

from fedward_core.scores.estimates import Estimate
from fedward_core.scores.sheet import ClassScores, Scores

TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auc": "AUC",
    "kappa": "Quadratic kappa",
    "mean_absolute_error": "Mean absolute error",
    "brier": "Brier score",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "average_precision": "Average precision",
}
_SHARES = {"accuracy", "balanced_accuracy", "sensitivity", "specificity", "ppv", "npv", "prevalence"}
METRICS_PER_TABLE = 3
"""As many figures with their intervals as fit side by side in a terminal of 80 columns."""
_MOST_NAMED = 4


def count(number: float, thing: str) -> str:
    """Such as "1 image" or "1,098 images"."""
    return f"{number:,.0f} {thing}{'s' * (number != 1)}"


def value_of(found: Estimate, metric: str) -> str:
    """Such as "78.1%" or "0.937"."""
    return format(found.value, ".1%" if metric in _SHARES else ".3f")


def interval_of(found: Estimate, metric: str) -> str:
    """Such as "75–81" or "0.92–0.95". It is rounded outwards, so it never shrinks to a point."""
    low, high = math.floor(found.interval[0] * 100), math.ceil(found.interval[1] * 100)
    return f"{low}–{high}" if metric in _SHARES else f"{low / 100:.2f}–{high / 100:.2f}"


def figure(found: Estimate | None, metric: str, *, missing: str = "–") -> str:
    """Such as "78.1% (75–81)"."""
    return missing if found is None else f"{value_of(found, metric)} ({interval_of(found, metric)})"


def gain_of(found: Estimate, metric: str) -> str:
    """Such as "+2.1 (−0.4 to +4.6)", in percentage points, or "+0.012 (+0.004 to +0.020)"."""
    scale, style = (100, "+.1f") if metric in _SHARES else (1, "+.3f")
    value, low, high = (format(scale * each, style) for each in (found.value, *found.interval))
    return f"{value} ({low} to {high})".replace("-", "−")


def listed(items: Sequence[str]) -> str:
    """Such as "a, b and c". A long list ends in how many more there are."""
    if len(items) > _MOST_NAMED + 1:
        items = [*items[:_MOST_NAMED], f"{len(items) - _MOST_NAMED} more classes"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def missed_classes(scores: Scores, classes: Sequence[str]) -> str | None:
    """The classes of which a model finds under half, the worst first, such as "0 of 12 mel and 3 of 9 df"."""
    missed = [(each, name) for each, name in zip(scores.classes, classes, strict=True) if _is_missed(each)]
    missed.sort(key=lambda pair: (pair[0].found / pair[0].cases, -pair[0].cases))
    about = "" if scores.exact else "about "
    phrases = [
        f"{about}{each.found:,.0f} of {each.cases:,.0f} {'in class ' * name[:1].isdigit()}{name}"
        for each, name in missed
    ]
    return listed(phrases) if phrases else None


def left_out(scores: Scores, classes: Sequence[str]) -> str | None:
    """Which classes the means over classes do not rest on, and why."""
    if not scores.left_out:
        return None
    names = listed([classes[index] for index in scores.left_out])
    if scores.exact:
        return f"Balanced accuracy and AUC leave out {names}, with no case here."
    return f"Balanced accuracy and AUC leave out {names}, lost in the noise; the intervals allow for any result there."


def _is_missed(scores: ClassScores) -> bool:
    """A class of one or two cases can be missed by chance."""
    enough = 5 if scores.found >= 0.5 else 3
    return scores.sensitivity is not None and scores.sensitivity.value < 0.5 and scores.cases >= enough
