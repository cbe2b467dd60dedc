"""The report's answer: the study's model beside training alone and the majority class, with 95% intervals."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from clients.results import Scored
from fedward_core import metrics
from fedward_core.summary import ALONE, BALANCED, FEDERATED

ALONE_BALANCED, MAJORITY = "alone_balanced_rule", "majority"
"""What the report derives from a site's results, beside what the site scored itself."""

FEWEST_PATIENTS = 10
"""Resampling fewer says little: five right answers out of five would look like certainty."""
_DRAWS_AT_ONCE = 2**21

Verdict = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: metrics.Interval | None = None


@dataclass(frozen=True)
class Measure:
    """One metric of each contender. None is one that was not scored, not released or lost in the noise."""

    shared: Estimate | None = None
    alone: Estimate | None = None
    majority: Estimate | None = None
    gain: Estimate | None = None
    """Shared minus alone."""

    @property
    def verdict(self) -> Verdict | None:
        if self.gain is None:
            return None
        low, high = self.gain.interval or (0, 0)
        return "better" if low > 0 else "worse" if high < 0 else "unclear"


@dataclass(frozen=True)
class Comparison:
    exact: bool
    patients: int = 0
    images: int | None = None
    """Noised figures count patients alone."""
    accuracy: Measure = Measure()
    balanced_accuracy: Measure = Measure()
    """Under the balanced rule, which is what one would use if this metric mattered."""


def with_baselines(scored: Scored, *, has_priors: bool) -> Scored:
    """Add the majority class, and give `ALONE` the same decision rules as the study's model has."""
    given, counts = dict(scored.probabilities), scored.training_counts
    if counts.any():
        given[MAJORITY] = np.broadcast_to(np.arange(len(counts)) == counts.argmax(), given[FEDERATED].shape)
    if ALONE in given:
        given[ALONE_BALANCED] = metrics.balanced(given[ALONE], counts) if has_priors else given[ALONE]
    return Scored(scored.labels, scored.patients, counts, given)


def pool(sites: list[Scored]) -> Scored:
    """Several sites' images as one set. A model that one of them lacks is left out, to compare like with like."""
    sites = [site for site in sites if len(site.labels)] or sites
    starts = np.cumsum([0, *(site.patients.max(initial=-1) + 1 for site in sites[:-1])])
    names = [name for name in sites[0].probabilities if all(name in site.probabilities for site in sites)]
    return Scored(
        np.concatenate([site.labels for site in sites]),
        np.concatenate([site.patients + start for site, start in zip(sites, starts, strict=True)]),
        np.sum([site.training_counts for site in sites], axis=0),
        {name: np.concatenate([site.probabilities[name] for site in sites]) for name in names},
    )


def compare_exact(scored: Scored) -> Comparison:
    """All contenders are scored on the same resampled patients, so the gain's interval is a paired one."""
    if not len(scored.labels):
        return Comparison(exact=True, images=0)
    names = list(scored.probabilities)
    hits = np.stack([scored.probabilities[name].argmax(axis=1) == scored.labels for name in names], axis=1)
    owners = np.unique(scored.patients, return_inverse=True)[1]
    patients = int(owners.max()) + 1

    def estimate(rates: np.ndarray) -> Estimate:
        low, high = np.quantile(rates[1:], [0.025, 0.975]).tolist()
        return Estimate(float(rates[0]), (low, high) if patients >= FEWEST_PATIENTS else None)

    def measure(rates: np.ndarray, shared: str, alone: str) -> Measure:
        by_name = dict(zip(names, rates.T, strict=True))
        found = [estimate(by_name[name]) if name in by_name else None for name in (shared, alone, MAJORITY)]
        gain = estimate(by_name[shared] - by_name[alone]) if alone in by_name else None
        return Measure(found[0], found[1], found[2], gain)

    accuracy, balanced = _resampled_rates(hits, scored.labels, owners)
    return Comparison(
        exact=True,
        patients=patients,
        images=len(hits),
        accuracy=measure(accuracy, FEDERATED, ALONE),
        balanced_accuracy=measure(balanced, BALANCED, ALONE_BALANCED),
    )


def compare_noised(histograms: dict[str, np.ndarray], classes: int) -> Comparison:
    """From released histograms, in which each patient weighs 1. The intervals cover chance and noise."""
    if FEDERATED not in histograms:
        return Comparison(exact=False)
    scores = {name: metrics.score_histograms(cells, classes) for name, cells in histograms.items()}
    everything = np.concatenate(list(histograms.values()))
    variance = float(np.mean(everything[everything < 0] ** 2)) if (everything < 0).any() else 0.0
    sizes = np.sum(scores[FEDERATED].confusion, axis=1)
    visible = sum(recall is not None for recall in scores[FEDERATED].recall)
    if sizes.sum() < FEWEST_PATIENTS or not visible:
        return Comparison(exact=False, patients=scores[FEDERATED].images)

    # Making counts non-negative drags the rates towards chance, so intervals lie around the raw ones.
    raw = {name: cells[: classes**2].reshape(classes, classes) for name, cells in histograms.items()}

    def accuracy(name: str) -> Estimate:
        rate, spread = _rate(raw[name].trace(), raw[name].sum(), (classes, classes**2), variance)
        return _normal(scores[name].accuracy, rate, spread)

    def balanced(name: str) -> Estimate | None:
        if not most_classes_show(scores[name]):
            return None
        shown = [label for label, recall in enumerate(scores[name].recall) if recall is not None]
        parts = [
            _rate(raw[name][label, label], raw[name][label].sum(), (1, classes), variance) for label in shown
        ]
        rate, spread = np.mean(parts, axis=0).tolist()
        return _normal(scores[name].balanced_accuracy, rate, spread / len(shown))

    shared, alone, gain = accuracy(FEDERATED), None, None
    if ALONE in scores:
        alone = accuracy(ALONE)
        # The pairing is unknown here. Taking the two as independent errs on the wide side.
        reach = np.hypot(*(np.ptp(each.interval or ()) / 2 for each in (shared, alone)))
        gap = shared.value - alone.value
        gain = Estimate(gap, (float(gap - reach), float(gap + reach)))
    return Comparison(
        exact=False,
        patients=scores[FEDERATED].images,
        accuracy=Measure(shared, alone, Estimate(float(sizes.max() / sizes.sum())), gain),
        balanced_accuracy=Measure(balanced(BALANCED), majority=Estimate(1 / visible)),
    )


def most_classes_show(noised: metrics.Scores) -> bool:
    """If not, a mean over classes is one over the few that the noise happened to favour."""
    return 2 * noised.recall.count(None) <= len(noised.recall)


def _resampled_rates(
    hits: np.ndarray, labels: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Accuracy and balanced accuracy of each column of `hits`: as found in row 0, then for each resample."""
    order = np.argsort(labels, kind="stable")
    columns = np.column_stack([np.ones(len(hits)), hits])[order].astype(np.float32)
    edges = [*np.unique(labels[order], return_index=True)[1], len(labels)]
    patients, random = owners.max() + 1, np.random.default_rng(0)

    def tally(weights: np.ndarray) -> np.ndarray:
        drawn = weights.astype(np.float32).take(owners[order], axis=1)
        return np.stack([drawn[:, a:b] @ columns[a:b] for a, b in pairwise(edges)], axis=1)

    tallies, step = [tally(np.ones((1, patients)))], max(1, _DRAWS_AT_ONCE // len(hits))
    for start in range(0, metrics.RESAMPLES, step):
        rows = min(step, metrics.RESAMPLES - start)
        draws = random.integers(patients, size=(rows, patients)) + patients * np.arange(rows)[:, None]
        tallies.append(tally(np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)))
    sizes, right = np.split(np.concatenate(tallies).astype(np.float64), [1], axis=2)
    recalls = right / sizes.clip(1)
    return right.sum(axis=1) / sizes.sum(axis=1), recalls.sum(axis=1) / (sizes > 0).sum(axis=1)


def _rate(hits: float, size: float, cells: tuple[int, int], noise_variance: float) -> tuple[float, float]:
    """hits / size and its variance, where each is a sum of so many noised `cells`, and size includes hits."""
    size = max(float(size), 1)
    hits = min(max(float(hits), 0), size)
    rate = (hits + 2) / (size + 4)  # Agresti and Coull's, so that 0% and 100% keep some doubt.
    noise = noise_variance * (cells[0] * (1 - rate) ** 2 + (cells[1] - cells[0]) * rate**2)
    return hits / size, rate * (1 - rate) / size + noise / size**2


def _normal(value: float, middle: float, variance: float) -> Estimate:
    reach = 1.96 * variance**0.5
    return Estimate(value, (min(max(middle - reach, 0.0), value), max(min(middle + reach, 1.0), value)))
