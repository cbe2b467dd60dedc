"""Each case shows exactly one class. A label is that class's index."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from fedward_core import metrics
from fedward_core.tasks.base import Task

if TYPE_CHECKING:
    from torch import Tensor


class Multiclass(Task):
    """Softmax and cross-entropy. The answer is the likeliest class."""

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
        return metrics.balanced(probabilities, priors)

    def score(self, probabilities: np.ndarray, labels: np.ndarray) -> metrics.Scores:
        return metrics.score(probabilities, labels)

    def intervals(
        self, probabilities: np.ndarray, labels: np.ndarray, patients: np.ndarray
    ) -> metrics.Intervals:
        return metrics.intervals(probabilities, labels, patients)

    def histograms(self, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return metrics.histograms(probabilities, labels, weights)

    @property
    def histogram_sensitivity(self) -> float:
        return metrics.histogram_sensitivity(self.classes)

    def score_histograms(self, summed: np.ndarray) -> metrics.Scores:
        return metrics.score_histograms(summed, self.classes)

    def count_hits(self, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.count_labels(labels, weights * (self.decide(probabilities) == labels))

    def count_strata(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.count_labels(labels, weights)

    def guessed_strata(self, sizes: np.ndarray) -> np.ndarray:
        return np.array([sizes.argmax()])
