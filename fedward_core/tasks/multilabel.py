"""Each case shows any number of findings. A label has a mark for each: 1, 0, or -1 if nobody labelled it."""

import math
from typing import TYPE_CHECKING

import numpy as np

from fedward_core.scores.histograms import BINS, ReleasedCounts
from fedward_core.tasks.base import PlainCode, Task

if TYPE_CHECKING:
    from torch import Tensor

# Most findings are rare, so most scores lie far below even odds, and so do most of the bins' edges.
_LOG_ODDS_EDGES = np.array(
    [-7, -6, -5.3, -4.7, -4.2, -3.7, -3.25, -2.8, -2.4, -2, -1.6, -1.2, -0.8, -0.4, 0, 0.5, 1.1, 2, 3.2]
)
_EDGES = 1 / (1 + np.exp(-_LOG_ODDS_EDGES))
_FIRST_BIN_NAMED = int(_EDGES.searchsorted(0.5, side="right"))
_LEAST_PROBABILITY = 1e-7


class Multilabel(Task):
    """An independent probability for each finding. The answer names those that are at least as likely as not.

    A mark of -1 adds nothing to any loss, count or score. A site that does not label a finding therefore
    contributes only its noise to that finding's weights.
    """

    plain_code = PlainCode(
        ".sigmoid()",
        '["|".join(name for name, p in zip(CLASSES, row) if p >= 0.5) for row in probabilities]',
        '["|".join(name for name, p, prior in zip(CLASSES, row, PRIORS) if p >= prior) for row in probabilities]',
    )
    balanced_sides = ("sensitivity", "specificity")
    decisive_metric = "auc"  # Naming no finding at all is accurate, when findings are rare.
    steps_per_case = 5.0  # With more, a head learns the few positives of a rare finding by heart.

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits

        present, labelled = (labels == 1).to(logits.dtype), (labels >= 0).to(logits.dtype)
        return binary_cross_entropy_with_logits(logits, present, labelled, reduction="sum")

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -logits))

    def tensor_probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities >= 0.5).astype(np.int64)

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        inside = probabilities.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return np.log(inside) - np.log1p(-inside)

    def overrule(self, probabilities: np.ndarray, index: int, named: np.ndarray) -> np.ndarray:
        answers = self.decide(probabilities)
        answers[:, index] = named
        return answers

    def labels_of_classes(self, classes: np.ndarray) -> np.ndarray:
        return (classes[:, None] == np.arange(self.classes)).astype(np.int64)

    @property
    def count_length(self) -> int:
        return 2 * self.classes + 1

    def count_labels(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """All cases, then by finding those that show it, then those without a mark for it.

        A case adds to at most one count of each finding, so after scaling each part has a norm of at most 1/√2.
        """
        by_finding = weights @ np.hstack([labels == 1, labels < 0]) / math.sqrt(self.classes)
        return np.append(weights.sum(), by_finding) / math.sqrt(2)

    def read_counts(self, counts: np.ndarray, *, floor: float) -> tuple[np.ndarray, float]:
        total = max(float(counts[0]), floor) * math.sqrt(2)
        scale = math.sqrt(2 * self.classes)
        present, unmarked = scale * counts[1:].reshape(2, self.classes)
        # Without the floor, a finding lost in the noise would look so rare that the balanced rule always named it.
        positives = np.maximum(present, scale * floor)
        negatives = np.maximum(total - unmarked.clip(0) - present, scale * floor)
        return positives / (positives + negatives), total

    def starting_logits(self, priors: np.ndarray) -> np.ndarray:
        """Started at even odds, rare findings would spend the first rounds' clipped gradients on their biases."""
        # Rounded, because the last bits of a logarithm differ between machines and every site must agree.
        return np.round(self.logits(np.asarray(priors, np.float64)), 2)

    def balance(self, probabilities: np.ndarray, priors: np.ndarray) -> np.ndarray:
        return self.probabilities(self.logits(probabilities) - self.logits(np.asarray(priors, np.float64)))

    def indicators(self, labels: np.ndarray) -> np.ndarray:
        return labels.astype(np.int8)

    def right(self, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The share of a case's marks that the answer matches, so accuracy is 1 minus the Hamming loss."""
        marks = (labels >= 0).sum(axis=-1)
        return (answers == labels).sum(axis=-1) / np.where(marks, marks, np.nan)

    def confusion(self, answers: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        return None

    def histograms(self, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weight answered right and wrong, then each finding's scores on its own cases and on the others."""
        right = self.right(self.decide(probabilities), labels)
        accuracy = np.nan_to_num([right, 1 - right]) @ weights
        cells = _EDGES.searchsorted(probabilities, side="right") + BINS * np.arange(self.classes)
        cells += self.classes * BINS * (labels == 0)
        marked = weights[:, None] * (labels >= 0)
        return np.append(accuracy, np.bincount(cells.ravel(), marked.ravel(), 2 * self.classes * BINS))

    @property
    def histogram_sensitivity(self) -> float:
        # A case divides its weight between right and wrong, and adds it to one bin of each finding.
        # The triangle inequality extends that to a patient's cases.
        return math.sqrt(1 + self.classes)

    @property
    def histogram_length(self) -> int:
        return 2 + 2 * self.classes * BINS

    def tally(self, summed: np.ndarray) -> ReleasedCounts:
        own, others = summed[2:].reshape(2, self.classes, BINS)
        return ReleasedCounts(
            cases=float(summed[:2].sum()),
            right=float(summed[0]),
            positives=own.sum(axis=1),
            found=own[:, _FIRST_BIN_NAMED:].sum(axis=1),
            negatives=others.sum(axis=1),
            cleared=others[:, :_FIRST_BIN_NAMED].sum(axis=1),
            own=own,
            others=others,
        )

    @property
    def strata(self) -> int:
        """Each finding's positives, then each finding's negatives."""
        return 2 * self.classes

    def count_hits(self, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._count_marks(labels, weights, self.decide(probabilities) == labels)

    def count_strata(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._count_marks(labels, weights, labels >= 0)

    def guessed_strata(self, sizes: np.ndarray) -> np.ndarray:
        return np.arange(self.classes) + self.classes * sizes.reshape(2, self.classes).argmax(axis=0)

    def priors_of_strata(self, sizes: np.ndarray) -> np.ndarray:
        positives, negatives = sizes.reshape(2, self.classes)
        return positives / (positives + negatives)

    def _count_marks(self, labels: np.ndarray, weights: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """A case's weight is divided among its marks."""
        each = weights / (labels >= 0).sum(axis=1).clip(1)
        return each @ np.hstack([counted & (labels == 1), counted & (labels == 0)])
