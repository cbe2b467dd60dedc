"""Each case has one grade, and the grades have an order. A label is the grade's index, from the lowest."""

import math
from typing import TYPE_CHECKING

import numpy as np

from fedward_core.tasks.base import PlainCode
from fedward_core.tasks.multiclass import Multiclass

if TYPE_CHECKING:
    from torch import Tensor


class Ordinal(Multiclass):
    """A probability for each grade, as for classes, but a far miss costs more than a near one.

    What is released is counted as for classes, so it has the same bounds.
    """

    plain_code = PlainCode(
        ".softmax(1)",
        "[CLASSES[round(float(row @ torch.arange(len(row), dtype=row.dtype)))] for row in probabilities]",
        "[\n    CLASSES[round(float(row @ torch.arange(len(row), dtype=row.dtype) / row.sum()))]"
        "\n    for row in probabilities / torch.tensor(PRIORS)\n]",
    )

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """For each step between two grades, the log loss of the question "is the grade above this step?".

        Like cross-entropy, it is least in expectation for the true probabilities.
        """
        import torch

        grades = torch.arange(self.classes, device=logits.device)
        steps = grades[:-1, None]
        on_true_side = (grades > steps) == (labels[:, None, None] > steps)
        log_probabilities = logits.log_softmax(-1)[:, None, :]
        return -torch.where(on_true_side, log_probabilities, -math.inf).logsumexp(-1).sum()

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The grade nearest to the expected one, which makes far misses rarer than the likeliest grade does."""
        return np.rint(self._expected(probabilities)).astype(np.int64).clip(0, self.classes - 1)

    def overrule(self, probabilities: np.ndarray, index: int, named: np.ndarray) -> np.ndarray:
        distances = abs(self._expected(probabilities)[:, None] - np.arange(self.classes))
        distances[:, index] = math.inf
        return np.where(named, index, distances.argmin(axis=1))

    def agreement(self, confusion: np.ndarray) -> dict[str, float]:
        """Cohen's kappa with quadratic weights, and the mean absolute error in grades."""
        shares = confusion / confusion.sum()
        gaps = abs(np.arange(self.classes)[:, None] - np.arange(self.classes))
        by_chance = float(shares.sum(axis=1) @ gaps**2 @ shares.sum(axis=0))
        return {
            "kappa": 1 - float((shares * gaps**2).sum()) / by_chance if by_chance else math.nan,
            "mean_absolute_error": float((shares * gaps).sum()),
        }

    def _expected(self, probabilities: np.ndarray) -> np.ndarray:
        return np.nan_to_num(probabilities @ np.arange(self.classes))
