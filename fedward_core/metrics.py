"""How good a classifier is: exactly, with intervals, and from sums that a site can noise and release."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedward_core.errors import RangeError

Floats = NDArray[np.float64]
Points = tuple[tuple[float, float], ...]
Interval = tuple[float, float]

RESAMPLES = 1000
MAX_ROC_POINTS = 101

# Score bins are fixed in advance, so they reveal nothing. Their edges are log-odds relative to chance,
# closest near it, where the answers of a weakly trained model lie.
BINS = 20
_EDGES = 0.3 * np.sinh(np.linspace(-5.1, 4.2, BINS + 1))


@dataclass(frozen=True)
class Scores:
    images: int
    accuracy: float
    balanced_accuracy: float
    """The mean recall of the classes present."""
    auc: float | None
    """The mean one-against-rest AUC of the classes present; None if fewer than two are."""
    loss: float
    recall: tuple[float | None, ...]
    """By class; None where the class is absent."""
    confusion: tuple[tuple[float, ...], ...]
    """Rows are true classes, columns are answers."""
    roc: tuple[Points, ...]
    """By class, (false positive rate, true positive rate); empty where undefined."""
    calibration: tuple[tuple[float, float, float], ...]
    """(probability given to a class, how often that class was the true one, count), over all classes."""


@dataclass(frozen=True)
class Intervals:
    accuracy: Interval
    balanced_accuracy: Interval
    auc: Interval | None


def score(probabilities: ArrayLike, labels: ArrayLike) -> Scores:
    """Exact metrics of N x classes `probabilities`. With no images, `images` is 0 and so is each rate."""
    given, truth = _checked(probabilities, labels)
    hot = truth[:, None] == np.arange(given.shape[1])
    tallies = []
    for column, positive in zip(given.T, hot.T, strict=True):
        levels, ranks = np.unique(column, return_inverse=True)
        tallies.append(
            [np.bincount(ranks, side, len(levels)).astype(float) for side in (positive, ~positive)]
        )
    losses = -np.log(given[hot].clip(np.finfo(np.float64).eps))
    return _scores(
        _confusion(given, truth, np.ones(len(truth))),
        tallies,
        loss=losses.sum() / max(len(truth), 1),
        calibration=_calibration(given.ravel(), hot.ravel().astype(np.float64), np.ones(given.size)),
    )


def intervals(probabilities: ArrayLike, labels: ArrayLike, patients: ArrayLike) -> Intervals:
    """95% percentile intervals from resampling whole patients, whose images are not independent."""
    given, truth = _checked(probabilities, labels)
    if not len(truth):
        return Intervals((0.0, 1.0), (0.0, 1.0), None)
    owners = np.unique(np.asarray(patients), return_inverse=True)[1]
    count = owners.max() + 1
    hits = (given.argmax(axis=1) == truth).astype(np.float32)
    rankings = []
    for label in np.unique(truth):
        own, others = np.flatnonzero(truth == label), np.flatnonzero(truth != label)
        others = others[np.argsort(given[others, label])]
        ranked, placed = given[others, label], given[own, label]
        below, not_above = ranked.searchsorted(placed, "left"), ranked.searchsorted(placed, "right")
        rankings.append((hits[own], owners[own], np.append(count, owners[others]), below, not_above))

    random = np.random.default_rng(0)
    samples = np.full((RESAMPLES, 3), np.nan)
    for sample in samples:
        # The spare last weight is always 0, which starts each running total.
        weights = np.bincount(random.integers(count, size=count), minlength=count + 1)
        sizes, right, aucs = [], [], []
        for own_hits, own, others, below, not_above in rankings:
            drawn, running = weights.take(own), weights.take(others).cumsum()
            if size := drawn.sum():
                sizes.append(size)
                right.append(drawn @ own_hits)
                if running[-1]:
                    aucs.append(drawn @ (running[below] + running[not_above]) / (2 * size * running[-1]))
        recall = sum(hit / size for hit, size in zip(right, sizes, strict=True)) / len(sizes)
        sample[:] = sum(right) / sum(sizes), recall, sum(aucs) / len(aucs) if aucs else np.nan

    def middle(values: Floats) -> Interval:
        low, high = np.nanquantile(values, [0.025, 0.975])
        return float(low), float(high)

    accuracy, recalls, auc = samples.T
    return Intervals(middle(accuracy), middle(recalls), None if np.isnan(auc).all() else middle(auc))


def balanced(probabilities: ArrayLike, priors: ArrayLike) -> Floats:
    """The probabilities as if all classes were equally common. `priors` may be counts, and noised."""
    shares = np.asarray(priors, dtype=np.float64).clip(0)
    # A class that was never seen, or was noised below zero, is taken to be as rare as the rarest seen.
    shares[shares == 0] = shares[shares > 0].min() if shares.any() else 1
    adjusted = np.asarray(probabilities, dtype=np.float64) / shares
    return adjusted / adjusted.sum(axis=-1, keepdims=True)


def histograms(probabilities: ArrayLike, labels: ArrayLike, weights: ArrayLike) -> Floats:
    """Weighted counts that add up across sites: the confusion matrix, then each class's scores on its own
    images, then on the others'."""
    given, truth = _checked(probabilities, labels)
    classes, mass = given.shape[1], np.asarray(weights, dtype=np.float64)
    cells = _probability(_EDGES[1:-1], classes).searchsorted(given) + BINS * np.arange(classes)
    cells += classes * BINS * (truth[:, None] != np.arange(classes))
    own, others = np.bincount(cells.ravel(), mass.repeat(classes), 2 * classes * BINS).reshape(2, -1)
    return np.concatenate([_confusion(given, truth, mass).ravel(), own, others * _others_scale(classes)])


def histogram_sensitivity(classes: int) -> float:
    """The most that one patient moves `histograms` in L2 norm, if their weights sum to at most 1.

    An image adds its weight to one confusion cell, one own bin and `classes` - 1 scaled bins of others.
    The triangle inequality extends that to a patient's images.
    """
    return float(np.sqrt(2 + (classes - 1) * _others_scale(classes) ** 2))


def score_histograms(summed: ArrayLike, classes: int) -> Scores:
    """Metrics from the sum of sites' `histograms`. Loss and calibration are as coarse as the bins.

    A class whose count is lost in the noise has no recall or AUC, though it counts towards accuracy.
    """
    cells = np.asarray(summed, dtype=np.float64)
    if cells.shape != (classes * (classes + 2 * BINS),) or not np.isfinite(cells).all():
        raise RangeError(f"These are not finite histograms of {classes} classes. Check the sites' versions.")
    confusion = cells[: classes**2].reshape(classes, classes)
    own, others = cells[classes**2 :].reshape(2, classes, BINS)
    # Each class is counted twice; weigh the two counts by the inverse of their variances.
    precision = 1 / classes + 1 / BINS
    sizes = ((confusion.sum(axis=1) / classes + own.sum(axis=1) / BINS) / precision).clip(0)
    # Only noise makes a cell negative, and many cells are otherwise empty, so those cells show its size.
    noise = np.sqrt(np.mean(cells[cells < 0] ** 2)) if (cells < 0).any() else 0
    # Bins keep their negative counts: noise then cancels in the AUC, where clipping would drag it to 0.5.
    own = _with_totals(own, sizes)
    others = _with_totals(others / _others_scale(classes), sizes.sum() - sizes)
    true, false = _nearest_counts(np.stack([own.sum(axis=0), others.sum(axis=0)]))
    centres = _probability((_EDGES[:-1] + _EDGES[1:]) / 2, classes)
    confusion = _with_totals(confusion, sizes)
    return _scores(
        _nearest_counts(confusion),
        [list(pair) for pair in zip(own, others, strict=True)],
        hits=confusion.diagonal(),  # Making the matrix non-negative would pull these towards chance.
        fewest=2 * noise / np.sqrt(precision),
        loss=true @ -np.log(centres) / (sizes.sum() or 1),
        calibration=_calibration(centres, true, true + false),
    )


def _checked(probabilities: ArrayLike, labels: ArrayLike) -> tuple[Floats, NDArray[np.int64]]:
    given, truth = np.asarray(probabilities, dtype=np.float64), np.asarray(labels, dtype=np.int64)
    if given.ndim != 2 or truth.shape != given.shape[:1] or ((truth < 0) | (truth >= given.shape[1])).any():
        raise ValueError(f"Labels of shape {truth.shape} do not index probabilities of shape {given.shape}.")
    if not np.isfinite(given).all():
        raise RangeError("The model's answers are not finite, so training diverged. Lower the learning rate.")
    return given, truth


def _confusion(given: Floats, truth: NDArray[np.int64], weights: Floats) -> Floats:
    classes = given.shape[1]
    counts = np.bincount(truth * classes + given.argmax(axis=1), weights, classes**2)
    return counts.reshape(classes, classes).astype(np.float64)


def _scores(
    confusion: Floats,
    tallies: list[list[Floats]],
    *,
    loss: float,
    calibration: tuple[tuple[float, float, float], ...],
    hits: Floats | None = None,
    fewest: float = 0,
) -> Scores:
    """`tallies` holds, by class, the counts of its own images and of the others' at each rising score."""
    sizes = confusion.sum(axis=1)
    present, right = sizes > fewest, confusion.diagonal() if hits is None else hits
    recall = tuple(
        float(np.clip(right[c] / sizes[c], 0, 1)) if present[c] else None for c in range(len(sizes))
    )
    recalls = [value for value in recall if value is not None]
    aucs, curves = [], []
    for label, (own, others) in enumerate(tallies):
        points: Points = ()
        if present[label] and present.sum() > 1:
            true, false = (np.append(0, side[::-1].cumsum()) / side.sum() for side in (own, others))
            aucs.append(np.trapezoid(true, false))
            true, false = _rising(true), _rising(false)
            kept = np.unique((true + false).searchsorted(np.linspace(0, 2, MAX_ROC_POINTS)[:-1]))
            points = (*zip(false[kept].tolist(), true[kept].tolist(), strict=True), (1.0, 1.0))
        curves.append(points)
    return Scores(
        images=round(sizes.sum()),
        accuracy=float(np.clip(right.sum() / (sizes.sum() or 1), 0, 1)),
        balanced_accuracy=sum(recalls) / max(len(recalls), 1),
        auc=float(np.clip(np.mean(aucs), 0, 1)) if aucs else None,
        loss=float(loss),
        recall=recall,
        confusion=tuple(map(tuple, confusion.tolist())),
        roc=tuple(curves),
        calibration=calibration,
    )


def _calibration(given: Floats, true: Floats, counts: Floats) -> tuple[tuple[float, float, float], ...]:
    tenths = (given * 10).astype(np.int64).clip(0, 9)
    sums = [np.bincount(tenths, values, 10).tolist() for values in (given * counts, true, counts)]
    return tuple(
        (said / count, seen / count, count) for said, seen, count in zip(*sums, strict=True) if count
    )


def _probability(log_odds: Floats, classes: int) -> Floats:
    return 1 / (1 + (classes - 1) * np.exp(-log_odds))


def _others_scale(classes: int) -> float:
    """Other classes' images outnumber a class's own, so they can bear more of the noise."""
    return 1 / np.sqrt(classes - 1)


def _with_totals(rows: Floats, totals: Floats) -> Floats:
    """The nearest rows with these totals; a row whose total is zero is emptied."""
    return (rows + (totals - rows.sum(axis=1))[:, None] / rows.shape[1]) * (totals[:, None] > 0)


def _nearest_counts(rows: Floats) -> Floats:
    """The nearest non-negative rows with the same totals. Clipping would count noise as images."""
    running = np.sort(rows, axis=1)[:, ::-1].cumsum(axis=1)
    excess = (running - running[:, -1:]) / np.arange(1, rows.shape[1] + 1)
    return (rows - excess.max(axis=1, keepdims=True)).clip(0)


def _rising(curve: Floats) -> Floats:
    """`curve` within 0 to 1, with the dips that noise made levelled out."""
    inside = curve.clip(0, 1)
    return (np.maximum.accumulate(inside) + np.minimum.accumulate(inside[::-1])[::-1]) / 2
