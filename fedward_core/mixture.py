"""How an ensemble's members' answers become one answer."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Answers:
    """What each member answered. A member that was not asked has zeros."""

    probabilities: np.ndarray
    """Members x images x classes."""
    affinities: np.ndarray | None = None
    """Members x images, in a routed ensemble: the logarithm of how much more say a member has on that image."""

    def among(self, images: np.ndarray | list[int]) -> Self:
        affinities = None if self.affinities is None else self.affinities[:, images]
        return type(self)(self.probabilities[:, images], affinities)

    def mixed(self, weights: np.ndarray | tuple[float, ...]) -> np.ndarray:
        """The ensemble's probabilities, images x classes."""
        return np.tensordot(*self.parts(weights), 1)

    def parts(self, weights: np.ndarray | tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Weights that hold for all images, and the answers that they weigh. A routed ensemble is one part."""
        weights = np.array(weights)
        if self.affinities is None:
            return weights, self.probabilities
        asked = weights > 0
        affinities = self.affinities[asked]
        shares = weights[asked, None] * np.exp(affinities - affinities.max(axis=0))
        mixed = np.einsum("mi,mic->ic", shares / shares.sum(axis=0), self.probabilities[asked])
        return np.ones(1), mixed[None]
