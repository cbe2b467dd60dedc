"""Ensemble weights by grid search (Stephanie et al., Algorithm 5), from counts instead of patient data."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fedward_core.mixture import Answers
from fedward_core.tasks import Task

MAX_CANDIDATES = 300
COUNT_STEPS = 1024
"""Counts are published as integers, in steps of 1/1024 of a patient."""
USEFUL_SHARE = 0.25
"""A model gets no weight unless, alone, it beats guessing by this share of the best model's margin."""


@dataclass(frozen=True)
class Grid:
    """The candidate weight vectors, and how sites' counts choose among them."""

    candidates: np.ndarray
    """One L1-normalised row each. Equal weights come first, then each model alone."""
    task: Task
    balanced: bool
    """Whether to tune balanced accuracy, for which hits are counted by class."""
    noise_multiplier: float
    """0 when privacy is off."""
    routed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        """Of one site's counts: a row of hits per candidate, then the size of each class."""
        rows, strata = len(self.candidates), self.task.strata
        return (rows + 1, strata) if self.balanced else (rows + strata, 1)

    @property
    def sensitivity(self) -> float:
        """A patient whose images weigh 1 in all moves each candidate's hits, and the sizes, by at most 1."""
        return math.sqrt(len(self.candidates) + 1)

    def count(self, answers: Answers, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Count each candidate's weighted hits."""
        mixtures = map(answers.mixed, self.candidates)
        hits = np.array([self.task.count_hits(mixture, labels, weights) for mixture in mixtures])
        sizes = self.task.count_strata(labels, weights)
        return np.append(hits if self.balanced else hits.sum(axis=1), sizes).reshape(self.shape)

    def choose(self, counts: Sequence[np.ndarray]) -> tuple[float, ...]:
        """The best candidate for the sites' integer counts. A tie goes to the earliest candidate."""
        scores, guessing, luck = self._scores(counts)
        # A model that learnt nothing answers evenly and so changes no vote: hits alone would give it any weight.
        margins = scores[1 : 1 + self.candidates.shape[1]] - guessing
        useful = (margins + luck >= USEFUL_SHARE * margins.max()) | (margins == margins.max())
        # A routed member need only be good on images like its own hospital's, which the ensemble's hits show.
        useful |= self.routed
        allowed = np.flatnonzero(~self.candidates[:, ~useful].any(axis=1))
        evenest = min(allowed, key=lambda index: self.candidates[index].max())
        best = allowed[np.argmax(scores[allowed])]
        return tuple(self.candidates[best if scores[best] - scores[evenest] > luck else evenest].tolist())

    def priors(self, counts: Sequence[np.ndarray]) -> np.ndarray:
        """Each class's share of all the sites' validation patients. A count lost in the noise is raised to it."""
        _, sizes, sigma = self._summed(counts)
        return self.task.priors_of_strata(np.maximum(sizes, max(sigma, 0.5)))

    def _summed(self, counts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, float]:
        """Over all sites: each candidate's hits, each stratum's size, and the deviation of their noise."""
        summed = np.array(counts, np.int64).sum(axis=0).ravel() / COUNT_STEPS
        hits = summed[: -self.task.strata].reshape(len(self.candidates), -1)
        return (
            hits,
            summed[-self.task.strata :],
            self.noise_multiplier * self.sensitivity * math.sqrt(len(counts)),
        )

    def _scores(self, counts: Sequence[np.ndarray]) -> tuple[np.ndarray, float, float]:
        """Each candidate's score, that of the best constant answer, and the gain that noise alone can fake."""
        hits, sizes, sigma = self._summed(counts)
        totals = np.maximum(sizes if self.balanced else [math.fsum(sizes)], max(3 * sigma, 1 / COUNT_STEPS))
        guessed = self.task.guessed_strata(sizes)
        guessing = len(guessed) if self.balanced else float(math.fsum(sizes[guessed]) / totals[0])
        # Noise lifts some candidate this far above a given one in at most 1 study of 40.
        deviations = NormalDist().inv_cdf(1 - 0.025 / (len(hits) - 1))
        luck = sigma * math.sqrt(2 * math.fsum(totals**-2.0)) * deviations
        return np.array([math.fsum(row / totals) for row in hits]), guessing, luck


def candidates_for(models: int, most: int) -> np.ndarray:
    """Equal weights and each model alone; then, within `most` rows, all but one, and an even grid."""
    alone = np.eye(models, dtype=int)
    chosen = [(1,) * models, *map(tuple, alone)]
    if len(base := list(dict.fromkeys([*chosen, *map(tuple, 1 - alone)]))) <= most:
        chosen = base
    for steps in range(2, 11):
        if math.comb(steps + models - 1, models - 1) > most:
            break
        picks = itertools.combinations_with_replacement(range(models), steps)
        shares = (np.bincount(pick, minlength=models) for pick in picks)
        finer = list(dict.fromkeys([*base, *(tuple(row // np.gcd.reduce(row)) for row in shares)]))
        if len(finer) <= most:
            chosen = finer
    grid = np.array(chosen, dtype=np.float64)
    return grid / grid.sum(axis=1, keepdims=True)
