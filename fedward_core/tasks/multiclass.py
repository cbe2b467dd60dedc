"""Each case shows exactly one class. A label is that class's index."""

import math
from typing import TYPE_CHECKING

import numpy as np

from fedward_core.scores.histograms import BINS, ReleasedCounts, bin_of, with_totals
from fedward_core.tasks.base import PlainCode, Task

if TYPE_CHECKING:
    from torch import Tensor


class Multiclass(Task):
    """Softmax and cross-entropy. The answer is the likeliest class."""

    plain_code = PlainCode(
        ".softmax(1)",
        "[CLASSES[index] for index in probabilities.argmax(1)]",
        "[CLASSES[index] for index in (probabilities / torch.tensor(PRIORS)).argmax(1)]",
    )

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, labels, reduction="sum")

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def tensor_probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(axis=-1)

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        logs = np.log(probabilities.clip(np.finfo(np.float32).tiny))
        return logs - logs.mean(axis=-1, keepdims=True)

    def overrule(self, probabilities: np.ndarray, index: int, named: np.ndarray) -> np.ndarray:
        rest = np.where(np.arange(self.classes) == index, -1, probabilities)
        return np.where(named, index, rest.argmax(axis=-1))

    def labels_of_classes(self, classes: np.ndarray) -> np.ndarray:
        return classes

    def count_labels(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(labels, weights, self.classes)

    def read_counts(self, counts: np.ndarray, *, floor: float) -> tuple[np.ndarray, float]:
        # Without the floor, a class lost in the noise would look so rare that it won every balanced vote.
        counts = np.maximum(counts, floor)
        total = math.fsum(counts)
        return counts / total, total

    def balance(self, probabilities: np.ndarray, priors: np.ndarray) -> np.ndarray:
        shares = np.asarray(priors, dtype=np.float64).clip(0)
        # A class that was never seen, or was noised below zero, is taken to be as rare as the rarest seen.
        shares[shares == 0] = shares[shares > 0].min() if shares.any() else 1
        adjusted = probabilities / shares
        return adjusted / adjusted.sum(axis=-1, keepdims=True)

    def indicators(self, labels: np.ndarray) -> np.ndarray:
        return (labels[:, None] == np.arange(self.classes)).astype(np.int8)

    def right(self, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (answers == labels).astype(np.float64)

    def confusion(self, answers: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        counts = np.bincount(labels * self.classes + answers, weights, self.classes**2)
        return counts.reshape(self.classes, self.classes).astype(np.float64)

    def histograms(self, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The confusion matrix, then each class's scores on its own cases, then its scores on the others."""
        classes = self.classes
        cells = bin_of(probabilities, alternatives=classes) + BINS * np.arange(classes)
        cells += classes * BINS * (self.indicators(labels) == 0)
        own, others = np.bincount(cells.ravel(), weights.repeat(classes), 2 * classes * BINS).reshape(2, -1)
        confusion = self.confusion(self.decide(probabilities), labels, weights)
        return np.concatenate([confusion.ravel(), own, others * self._others_scale])

    @property
    def histogram_sensitivity(self) -> float:
        # A case adds its weight to one confusion cell, one own bin, and a scaled bin of each other class.
        # The triangle inequality extends that to a patient's cases.
        return math.sqrt(2 + (self.classes - 1) * self._others_scale**2)

    @property
    def histogram_length(self) -> int:
        return self.classes * (self.classes + 2 * BINS)

    def tally(self, summed: np.ndarray) -> ReleasedCounts:
        classes = self.classes
        confusion = summed[: classes**2].reshape(classes, classes)
        own, others = summed[classes**2 :].reshape(2, classes, BINS)
        # Each class is counted twice. The two counts are weighed by the inverse of their variances.
        positives = (confusion.mean(axis=1) + own.mean(axis=1)) / (1 / classes + 1 / BINS)
        negatives = positives.sum() - positives
        confusion = with_totals(confusion, positives)
        found = confusion.diagonal()
        return ReleasedCounts(
            cases=float(positives.sum()),
            right=float(found.sum()),
            positives=positives,
            found=found,
            negatives=negatives,
            cleared=negatives - (confusion.sum(axis=0) - found),
            own=with_totals(own, positives),
            others=with_totals(others / self._others_scale, negatives),
            confusion=confusion,
        )

    @property
    def _others_scale(self) -> float:
        """Other classes' cases outnumber a class's own, so they can bear more of the noise."""
        return 1 / math.sqrt(self.classes - 1)

    def count_hits(self, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.count_labels(labels, weights * (self.decide(probabilities) == labels))

    def count_strata(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.count_labels(labels, weights)

    def guessed_strata(self, sizes: np.ndarray) -> np.ndarray:
        return np.array([sizes.argmax()])

    def priors_of_strata(self, sizes: np.ndarray) -> np.ndarray:
        return sizes / sizes.sum()
