"""Recalibrating a model's probabilities, and choosing a threshold, on one site's validation cases."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from fedward_core.errors import DataError
from fedward_core.fitting.lbfgs import minimise
from fedward_core.fitting.ridge import LinearLayer, loss_and_gradient
from fedward_core.schema import Schema
from fedward_core.tasks import Task

_PULL = 1.0
"""The ridge penalty towards no change, which keeps a few cases from moving the probabilities far."""
_LEAST_SCALE = 0.05
"""The scale stays positive, so that recalibrating never turns the model's ranking around."""


class Target(Schema):
    """What a site wants of one class."""

    positive: str
    measure: Literal["sensitivity", "specificity"]
    goal: Annotated[float, Field(gt=0, lt=1)]


class Calibration(Schema):
    """New logits are `scale` times the old plus `bias`. With a target, a threshold then decides its class."""

    format: Literal[1] = 1
    scale: float
    bias: tuple[float, ...]
    target: Target | None = None
    threshold: float | None = None
    """The answer names the target's class if its recalibrated probability is at least this."""

    @classmethod
    def fit(
        cls,
        task: Task,
        classes: Sequence[str],
        probabilities: np.ndarray,
        labels: np.ndarray,
        target: Target | None,
    ) -> Self:
        """From a model's `probabilities` for the validation cases."""
        if not len(labels):
            raise DataError(
                "The site has no validation images to calibrate on. Give some rows the split val."
            )
        plain = cls._recalibration(task, task.logits(probabilities.astype(np.float64)), labels)
        if target is None:
            return plain
        index = classes.index(target.positive)
        scores, shown = plain.probabilities(task, probabilities)[:, index], task.indicators(labels)[:, index]
        if not (shown == 1).any() or not (shown == 0).any():
            raise DataError(
                f'A threshold needs validation images with and without "{target.positive}", and the site has '
                f"{(shown == 1).sum()} with and {(shown == 0).sum()} without. Choose another class or site."
            )
        if target.measure == "sensitivity":
            threshold = _cut_under(scores[shown == 1], scores, target.goal)
        else:
            threshold = -_cut_under(-scores[shown == 0], -scores, target.goal)
        return plain.model_copy(update={"target": target, "threshold": threshold})

    def probabilities(self, task: Task, uncalibrated: np.ndarray) -> np.ndarray:
        """The recalibrated probabilities."""
        return task.probabilities(self.scale * task.logits(uncalibrated.astype(np.float64)) + self.bias)

    def answers(self, task: Task, classes: Sequence[str], probabilities: np.ndarray) -> np.ndarray:
        """The answers for recalibrated `probabilities`."""
        if self.target is None or self.threshold is None:
            return task.decide(probabilities)
        index = classes.index(self.target.positive)
        return task.overrule(probabilities, index, probabilities[:, index] >= self.threshold)

    def folded_into(self, layer: LinearLayer) -> LinearLayer:
        """The last layer of a model that gives the recalibrated probabilities by itself."""
        return LinearLayer(
            self.scale * layer.weight, self.scale * layer.bias + np.array(self.bias, np.float32)
        )

    def describe(self) -> str:
        """In a sentence or two, for the terminal, a page or a model card."""
        text = "The probabilities are recalibrated on the site's validation images."
        if self.target is None:
            return text
        return (
            f'{text} The answer is "{self.target.positive}" where its probability is at least {self.threshold:.4g}, '
            f"which aims at a {self.target.measure} of {100 * self.target.goal:g}%."
        )

    @classmethod
    def _recalibration(cls, task: Task, logits: np.ndarray, labels: np.ndarray) -> Self:
        everyone = np.ones((1, len(labels)), bool)

        def objective(change: np.ndarray) -> tuple[float, np.ndarray]:
            loss, slopes = loss_and_gradient(
                task, ((1 + change[0]) * logits + change[1:])[None], labels, everyone
            )
            gradient = np.append(np.vdot(slopes[0], logits), slopes[0].sum(axis=0))
            return loss + _PULL * float(change @ change) / 2, gradient + _PULL * change

        curvature = _PULL + 0.1 * np.append(np.vdot(logits, logits), np.full(task.outputs, len(labels)))
        change = minimise(objective, np.zeros(1 + task.outputs), curvature, tolerance=1e-6)
        return cls(scale=max(1 + change[0], _LEAST_SCALE), bias=change[1:].tolist())


def _cut_under(kept: np.ndarray, everyone: np.ndarray, goal: float) -> float:
    """A cut that a share `goal` of new cases like `kept` is expected to lie above.

    A new case falls under the k-th lowest of n with probability k / (n + 1), which fixes k. With too few cases
    even the lowest falls short of the goal, and is the best there is.
    """
    rank = max(math.floor((len(kept) + 1) * (1 - goal) + 1e-9), 1)
    lowest_kept = np.sort(kept)[min(rank, len(kept)) - 1]
    under = everyone[everyone < lowest_kept]
    # Halfway to the next score, so that rounding elsewhere does not move a case across.
    return float((lowest_kept + under.max()) / 2 if len(under) else lowest_kept - 1e-6 * abs(lowest_kept))
