"""Figures with 95% intervals by patient: shares, AUC, average precision, their means and their differences.

Each figure comes with how far each patient moves it (its influence), and the sum of those squares is its
variance. So several images of one patient count as one draw, and nothing needs resampling. For an AUC this is
DeLong's variance, as Obuchowski (1997) extends it to clusters.

A variance alone would give 13 right answers out of 13 the interval "100% to 100%". So a few imagined patients
are added, half right and half wrong (Agresti and Coull, 1998; for means and differences, Price and Bonett, 2004).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Numbers = NDArray[np.int64]
Interval = tuple[float, float]

DEVIATIONS = 1.96
"""A 95% interval reaches this many standard deviations to each side."""


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval."""

    value: float
    interval: Interval

    def widened(self, deviation: float) -> Estimate:
        """The same figure, allowing for a further independent error with this standard deviation."""
        low, high = self.interval
        extra = DEVIATIONS * deviation
        below, above = math.hypot(self.value - low, extra), math.hypot(high - self.value, extra)
        return Estimate(self.value, (max(self.value - below, -1.0), min(self.value + above, 1.0)))


@dataclass(frozen=True)
class Rate:
    """A figure between 0 and 1, with what its interval is made from."""

    value: float
    influence: Floats
    """How far each patient moves the value."""
    patients: float
    """How many patients it rests on. Patients with very unequal numbers of images count as fewer."""
    imagined: float = 2.0
    """How many imagined patients to add at 0, and again at 1."""


def share(values: Floats | Flags, among: Flags, patients: Numbers) -> Rate | None:
    """The mean of `values` over the cases in `among`, or None if there are none.

    `patients` numbers each case's patient from 0.
    """
    count = int(among.sum())
    if not count:
        return None
    mean = float(values[among].mean())
    moves = np.where(among, values - mean, 0) / count
    return Rate(mean, _by_patient(moves, patients), _effective_patients(among, patients))


def auc(scores: Floats, positive: Flags, negative: Flags, patients: Numbers) -> Rate | None:
    """How often a positive case scores above a negative one. None without a case of each."""
    if not positive.any() or not negative.any():
        return None
    wins = _share_below(scores[positive], scores[negative])
    losses = 1 - _share_below(scores[negative], scores[positive])
    value, moves = float(wins.mean()), np.zeros(len(scores))
    moves[positive] = (wins - value) / len(wins)
    moves[negative] = (losses - value) / len(losses)
    fewer = min(_effective_patients(positive, patients), _effective_patients(negative, patients))
    # A case that ranks wrongly against every other is rarer than a wrong answer, so fewer are imagined.
    return Rate(value, _by_patient(moves, patients), fewer, imagined=0.5)


def average_precision(scores: Floats, positive: Flags, negative: Flags, patients: Numbers) -> Rate | None:
    """The area under the precision-recall curve: the mean precision at each positive case's score."""
    if not positive.any() or not negative.any():
        return None
    known = positive | negative
    levels = np.unique(scores[known], return_inverse=True)[1]
    truth = positive[known]
    own = np.bincount(levels, truth)
    flagged = np.bincount(levels)[::-1].cumsum()[::-1]
    precision = own[::-1].cumsum()[::-1] / flagged
    value = float(own @ precision / own.sum())
    # A case also changes the precision at every positive case that scores no higher than it does.
    on_others = truth * (own / flagged).cumsum()[levels] - (own * precision / flagged).cumsum()[levels]
    moves = np.zeros(len(scores))
    moves[known] = (truth * (precision[levels] - value) + on_others) / own.sum()
    # Each positive case counts towards its own precision, which flatters a few. So more doubt is added.
    return Rate(value, _by_patient(moves, patients), _effective_patients(positive, patients) / 3)


def mean_of(rates: Sequence[Rate | None]) -> Estimate | None:
    """The mean of the rates that exist, such as the classes' recalls. One rate alone gives its own interval."""
    found = [rate for rate in rates if rate is not None]
    if not found:
        return None
    influence, middle, imagined_variance = 0.0 * found[0].influence, 0.0, 0.0
    for rate in found:
        imagined = rate.imagined / math.sqrt(len(found))
        total = rate.patients + 2 * imagined
        shrunk = (rate.patients * rate.value + imagined) / total
        spread = rate.patients * (rate.value - shrunk) ** 2 + imagined * (shrunk**2 + (1 - shrunk) ** 2)
        influence += rate.influence * rate.patients / total
        middle += shrunk / len(found)
        imagined_variance += spread / total**2
    deviation = math.sqrt(influence @ influence + imagined_variance) / len(found)
    return around(float(np.mean([rate.value for rate in found])), middle, deviation)


def difference(first: Sequence[Rate | None], second: Sequence[Rate | None]) -> Estimate | None:
    """The mean of `first` minus that of `second`, where each pair of rates is of the same patients."""
    pairs = [(a, b) for a, b in zip(first, second, strict=True) if a is not None and b is not None]
    if not pairs:
        return None
    influence, middle, imagined_variance = 0.0 * pairs[0][0].influence, 0.0, 0.0
    for a, b in pairs:
        imagined = a.imagined / 2 / math.sqrt(len(pairs))  # In favour of each of the two.
        total = a.patients + 2 * imagined
        gap = a.value - b.value
        shrunk = gap * a.patients / total
        influence += (a.influence - b.influence) * a.patients / total
        middle += shrunk / len(pairs)
        imagined_variance += (a.patients * (gap - shrunk) ** 2 + 2 * imagined * (1 + shrunk**2)) / total**2
    deviation = math.sqrt(influence @ influence + imagined_variance) / len(pairs)
    return around(float(np.mean([a.value - b.value for a, b in pairs])), middle, deviation, lowest=-1.0)


def around(value: float, middle: float, deviation: float, *, lowest: float = 0.0) -> Estimate:
    """`value` with a normal interval around `middle`, kept between `lowest` and 1 and made to hold `value`."""
    value = min(max(value, lowest), 1.0)
    # With very few patients, the imagined ones pull `middle` far away. One end follows it only halfway.
    below, above = sorted([middle, (middle + value) / 2])
    low, high = below - DEVIATIONS * deviation, above + DEVIATIONS * deviation
    return Estimate(value, (max(min(low, value), lowest), min(max(high, value), 1.0)))


def _by_patient(moves: Floats, patients: Numbers) -> Floats:
    return np.asarray(np.bincount(patients, moves), np.float64)


def _effective_patients(among: Flags, patients: Numbers) -> float:
    """Kish's effective sample size, if each patient's images all fared alike."""
    images = np.bincount(patients[among])
    return float(images.sum() ** 2 / (images @ images))


def _share_below(scores: Floats, others: Floats) -> Floats:
    """For each score, the share of `others` under it. A tie counts half."""
    ranked = np.sort(others)
    return (ranked.searchsorted(scores, "left") + ranked.searchsorted(scores, "right")) / (2 * len(others))
