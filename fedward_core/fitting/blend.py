"""Re-weighting several models' answers on one site's validation cases."""

import numpy as np

from fedward_core.scores.noised import nearest_counts

_PULL = 2.0
"""How hard the weights are drawn back to where they started. It takes a few dozen cases to move them far."""


def reweighted(probabilities: np.ndarray, indicators: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Weights that add up to 1 and give the lowest Brier score, without straying far from `start`.

    `probabilities` is models x cases x classes, and `indicators` is what `Task.indicators` gives.
    """
    known = indicators >= 0
    answers = probabilities[:, known].astype(np.float64)
    hessian = answers @ answers.T + _PULL * np.eye(len(start))
    target = answers @ indicators[known] + _PULL * start
    # Only changes that keep the sum matter, and along those the loss bends far less.
    level = np.eye(len(start)) - 1 / len(start)
    step = 1 / max(float(np.linalg.norm(level @ hessian @ level, 2)), _PULL)
    weights = start
    for _ in range(500):
        weights = nearest_counts((weights - step * level @ (hessian @ weights - target))[None])[0]
    return weights
