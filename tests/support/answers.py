"""Generated answers of a classifier, for tests of its scores."""

import numpy as np


def answers(count, classes, *, seed=0, absent=0, sharpness=2.0):
    """Probabilities and labels. The first `absent` classes have no case."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.arange(count) % (classes - absent) + absent)
    odds = np.exp(sharpness * (random.normal(size=(count, classes)) + 1.5 * np.eye(classes)[labels]))
    return odds / odds.sum(axis=1, keepdims=True), labels
