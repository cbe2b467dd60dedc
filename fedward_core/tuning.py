"""Ensemble weights by grid search (Stephanie et al., Algorithm 5), from counts instead of patient data."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MAX_CANDIDATES = 300
COUNT_STEPS = 1024
"""Counts are published as integers, in steps of 1/1024 of a patient."""


@dataclass(frozen=True)
class Grid:
    """The candidate weight vectors, and how sites' counts choose among them."""

    candidates: np.ndarray
    """One L1-normalised row each. Equal weights come first, then each model alone."""
    columns: int
    """1 to tune accuracy; one per class to tune balanced accuracy."""
    noise_multiplier: float
    """0 when privacy is off."""

    @property
    def shape(self) -> tuple[int, int]:
        """Of one site's counts: a row of hits per candidate, then a row of totals."""
        return len(self.candidates) + 1, self.columns

    @property
    def sensitivity(self) -> float:
        """A patient whose images weigh 1 in all moves each row by at most 1."""
        return math.sqrt(self.shape[0])

    def count(self, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Count weighted hits. `probabilities` is models x images x classes."""
        hits = [np.tensordot(row, probabilities, 1).argmax(-1) == labels for row in self.candidates]
        column = labels if self.columns > 1 else np.zeros_like(labels)
        return np.array([np.bincount(column, weights * hit, self.columns) for hit in (*hits, 1)])

    def choose(self, counts: Sequence[np.ndarray]) -> tuple[float, ...]:
        """The best candidate for the sites' integer counts. A tie goes to the earliest candidate."""
        summed = np.array(counts, np.int64).sum(axis=0) / COUNT_STEPS
        sigma = self.noise_multiplier * self.sensitivity * math.sqrt(len(counts))
        totals = np.maximum(summed[-1], max(3 * sigma, 1 / COUNT_STEPS))
        scores = [math.fsum(row / totals) for row in summed[:-1]]
        # The largest of K noisy gains is about √(2 ln K) deviations by chance alone.
        chance = sigma * math.sqrt(2 * math.fsum(totals**-2.0)) * math.sqrt(2 * math.log(len(scores)))
        best = int(np.argmax(scores))
        return tuple(self.candidates[best if scores[best] - scores[0] > chance else 0].tolist())


def candidates_for(models: int, most: int) -> np.ndarray:
    """Equal weights, each model alone, and the finest even grid on the simplex with at most `most` rows."""
    required = [(1,) * models, *(tuple(row) for row in np.eye(models, dtype=int).tolist())]
    chosen = required
    for steps in range(2, 11):
        if math.comb(steps + models - 1, models - 1) > most:
            break
        picks = itertools.combinations_with_replacement(range(models), steps)
        shares = (np.bincount(pick, minlength=models) for pick in picks)
        finer = list(dict.fromkeys([*required, *(tuple(row // np.gcd.reduce(row)) for row in shares)]))
        if len(finer) <= most:
            chosen = finer
    grid = np.array(chosen, dtype=np.float64)
    return grid / grid.sum(axis=1, keepdims=True)
