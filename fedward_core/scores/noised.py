"""Scores from the noised histograms that sites release.

Each interval covers both the draw of patients and the noise. A figure that the noise leaves too uncertain is
withheld. A mean over classes allows for any value of a class that is withheld.
"""

import math
from dataclasses import dataclass

import numpy as np

from fedward_core.errors import RangeError
from fedward_core.scores.estimates import DEVIATIONS, Estimate, Floats, around
from fedward_core.scores.histograms import ReleasedCounts
from fedward_core.scores.sheet import ClassScores, Scores, agreement_of
from fedward_core.tasks.base import Task

WIDEST_INTERVAL = 0.6
"""A figure whose interval is wider than this says nothing, and is withheld."""
_CLEAR_OF_NOISE = 3.5
"""A count that a rate divides by must be this many standard deviations of its noise above zero."""
_PROBES = 100
"""How many draws of noise are followed through the arithmetic, to see how far each figure moves."""


@dataclass(frozen=True)
class _NoisedRate:
    value: float
    """Noise can take it below 0 or above 1."""
    size: float
    """The patients that it rests on."""
    moves: Floats
    """How far each probe of noise moves it."""
    chance: float = 1.0
    """Its variance from the draw of patients, relative to that of a share of `size`."""
    coarseness: float = 0.0
    """The standard deviation of the error that comes from counting scores in bins."""


def score_released(task: Task, summed: np.ndarray, noise: float) -> Scores:
    """`summed` is a sum of the task's histograms. Each cell's noise has the standard deviation `noise`."""
    cells = np.asarray(summed, np.float64)
    if cells.shape != (task.histogram_length,) or not np.isfinite(cells).all():
        raise RangeError(
            f"These are not finite histograms of {task.classes} classes. Check the sites' versions."
        )
    tally = task.tally(cells)
    random = np.random.default_rng(0)
    probes = [task.tally(random.normal(0, noise, len(cells))) for _ in range(_PROBES if noise else 1)]

    accuracy = _shares(tally, probes, "right", "cases")
    sides = {
        "sensitivity": _shares(tally, probes, "found", "positives"),
        "specificity": _shares(tally, probes, "cleared", "negatives"),
    }
    aucs = [
        _auc(tally, probes, index) if positives and negatives else None
        for index, (positives, negatives) in enumerate(zip(*sides.values(), strict=True))
    ]
    # Without noise, a class that has no rate is known to have no case.
    unknown = bool(noise)
    balanced = [rate for side in task.balanced_sides for rate in sides[side]]
    overall = _mean(accuracy, unknown=unknown)
    return Scores(
        exact=False,
        cases=max(round(tally.cases), 0),
        accuracy=overall,
        balanced_accuracy=_mean(balanced, unknown=unknown),
        auc=_mean(aucs, unknown=unknown, shared_cases=True),
        classes=tuple(
            ClassScores(
                cases=max(float(tally.positives[index]), 0),
                found=float(np.clip(tally.found[index], 0, max(tally.positives[index], 0))),
                sensitivity=_mean([sides["sensitivity"][index]], widest=1),
                specificity=_mean([sides["specificity"][index]]),
                auc=_mean([aucs[index]]),
            )
            for index in range(task.classes)
        ),
        confusion=None if tally.confusion is None else nearest_counts(tally.confusion),
        agreement=_agreement(task, tally, probes) if overall else {},
    )


def nearest_counts(rows: Floats) -> Floats:
    """The nearest non-negative rows with the same totals. Clipping alone would count noise as cases."""
    running = np.sort(rows, axis=1)[:, ::-1].cumsum(axis=1)
    excess = (running - running[:, -1:].clip(0)) / np.arange(1, rows.shape[1] + 1)
    return (rows - excess.max(axis=1, keepdims=True)).clip(0)


def _shares(
    tally: ReleasedCounts, probes: list[ReleasedCounts], part: str, whole: str
) -> list[_NoisedRate | None]:
    """Each ratio of two fields of the tally. None where the divisor is lost in the noise."""
    parts, wholes = (
        np.array([np.atleast_1d(getattr(t, name)) for t in (tally, *probes)]) for name in (part, whole)
    )
    rates: list[_NoisedRate | None] = []
    for above, below in zip(parts.T, wholes.T, strict=True):
        size = float(below[0])
        if size < max(_CLEAR_OF_NOISE * math.sqrt(np.mean(below[1:] ** 2)), 0.5):
            rates.append(None)
        else:
            value = float(above[0] / size)
            rates.append(_NoisedRate(value, size, (above[1:] - value * below[1:]) / size))
    return rates


def _auc(tally: ReleasedCounts, probes: list[ReleasedCounts], index: int) -> _NoisedRate:
    own, others = tally.own[index], tally.others[index]
    positives, negatives = float(own.sum()), float(others.sum())
    wins = (others.cumsum() - others / 2) / negatives
    losses = 1 - (own.cumsum() - own / 2) / positives
    value = float(own @ wins / positives)
    moves = [
        p.own[index] @ (wins - value) / positives + p.others[index] @ (losses - value) / negatives
        for p in probes
    ]
    # Pairs in one bin count as ties, though the model may have ranked them either way.
    ties = abs(float(own @ others)) / (positives * negatives)
    size = positives * negatives / (positives + negatives)
    return _NoisedRate(value, size, np.array(moves), chance=0.5, coarseness=ties / 8)


def _mean(
    rates: list[_NoisedRate | None],
    *,
    unknown: bool = False,
    shared_cases: bool = False,
    widest: float = WIDEST_INTERVAL,
) -> Estimate | None:
    """The mean of the rates that show.

    With `unknown`, the interval allows the others to be anything from 0 to 1. `shared_cases` says that a case
    can count in two of the rates, as it does in the AUCs of two classes, which doubles their variance at most.
    """
    shown = [rate for rate in rates if rate is not None]
    if not shown:
        return None
    middle = variance = 0.0
    for rate in shown:
        imagined = 2 * rate.chance / math.sqrt(len(shown))
        inside = min(max(rate.value, 0), 1)
        shrunk = (rate.size * inside + imagined) / (rate.size + 2 * imagined)
        middle += (rate.value + shrunk - inside) / len(shown)
        variance += (1 + shared_cases) * rate.chance * shrunk * (1 - shrunk) / rate.size / len(shown) ** 2
    variance += float(np.mean(np.mean([rate.moves for rate in shown], axis=0) ** 2))
    variance += float(np.mean([rate.coarseness for rate in shown])) ** 2
    found = around(float(np.mean([r.value for r in shown])), min(max(middle, 0), 1), math.sqrt(variance))
    missing = (1 - len(shown) / len(rates)) * unknown
    low, high = found.interval[0] * (1 - missing), found.interval[1] * (1 - missing) + missing
    too_wide = 2 * DEVIATIONS * math.sqrt(variance) * (1 - missing) + missing > widest
    return None if too_wide else Estimate(found.value, (low, high))


def _agreement(task: Task, tally: ReleasedCounts, probes: list[ReleasedCounts]) -> dict[str, Estimate]:
    if tally.confusion is None:
        return {}
    counts = nearest_counts(tally.confusion)

    def variance_along(slopes: Floats) -> float:
        noise = np.mean([np.vdot(slopes, p.confusion) ** 2 for p in probes if p.confusion is not None])
        return float(noise + (counts * slopes**2).sum())

    return agreement_of(task.agreement, counts, variance_along)
