"""How differently a linear head would have come out with other draws of the privacy noise.

Training is followed to first order. Along each main direction of the features, every step adds noise and the
loss pulls some of the earlier noise back. That needs nothing but one site's features and the plan.
"""

from collections.abc import Sequence

import numpy as np

DRAWS = 16
_SAMPLED_CASES = 256


def logit_changes(
    train: np.ndarray,
    test: np.ndarray,
    *,
    outputs: int,
    curvature: float,
    steps: Sequence[float],
    momentum: float,
    noise: float,
) -> np.ndarray:
    """Draws x test cases x outputs: how the noise of another run might change each logit.

    `train` and `test` are the head's inputs. `curvature` is the loss's mean second derivative in one logit.
    `noise` is the standard deviation of each value in a step's mean gradient. Every site makes the same draws,
    so their results can be pooled.
    """
    sample = train[:: -(-len(train) // _SAMPLED_CASES)]
    energy, mixes = np.linalg.eigh(sample @ sample.T)
    kept = energy > 1e-5 * energy.max()
    directions = sample.T @ (mixes[:, kept] / np.sqrt(energy[kept]))
    # The last entry stands for all directions outside the sample, along which nothing pulls back.
    pull = curvature * np.append(energy[kept] / len(sample), np.float64(0))

    # Walking backwards: how much a change of the weights or the velocity at each step moves the final weights.
    by_weight, by_velocity, variance = np.ones_like(pull), np.zeros_like(pull), np.zeros_like(pull)
    for step in reversed(steps):
        by_gradient = by_velocity - step * by_weight
        variance += (noise * by_gradient) ** 2
        by_weight, by_velocity = by_weight + pull * by_gradient, momentum * by_gradient
    spread = np.sqrt(np.minimum(variance, variance[-1])).astype(np.float32)

    draws = np.random.default_rng(0).standard_normal((train.shape[1], DRAWS * outputs), np.float32)
    changes = spread[-1] * draws + directions @ ((spread[:-1] - spread[-1])[:, None] * (directions.T @ draws))
    return (test @ changes).reshape(len(test), DRAWS, outputs).swapaxes(0, 1)
