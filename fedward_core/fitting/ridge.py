"""Fitting a model's last linear layer to one site's cases, with the penalty chosen on that site's own data.

It is logistic regression with a ridge penalty on standardised features, solved along their main directions.
The constants were chosen on HAM10000's training and validation splits, and checked on histology and radiographs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from fedward_core.fitting.lbfgs import minimise
from fedward_core.tasks import Task

KEPT_OF_SHARED = 0.8
"""An adapted layer starts from this share of the shared model's logits.

On validation images, a smaller share gained nothing on a site's own patients, and lost on others and rare classes.
"""
_PENALTIES = (30.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
_ENOUGH_TO_VALIDATE = 80
"""With fewer validation cases than this, folds of the training cases help to choose the penalty."""
_FOLDS = 4
_CLEARLY_BETTER = 0.9
"""The shared model is dropped only if the site's held-out loss is then under this share of what it was."""


@dataclass(frozen=True)
class LinearLayer:
    """logits = features @ weight + bias"""

    weight: np.ndarray
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weight + self.bias


@dataclass(frozen=True)
class LabelledFeatures:
    """What the last layer reads for some cases, with their labels and their patients' numbers."""

    features: np.ndarray
    labels: np.ndarray
    patients: np.ndarray


class Refitter:
    """Fits layers on `train`. Set `unseen` if the features were not themselves learnt from those cases."""

    def __init__(self, task: Task, train: LabelledFeatures, val: LabelledFeatures, *, unseen: bool) -> None:
        self._task = task
        self.train = train
        self.val = val
        self._directions, design = _Directions.of(train.features)
        self._design = np.concatenate([design, self._directions.project(val.features)])
        self._labels = np.concatenate([train.labels, val.labels])
        # Row 0 fits all training cases and is judged on the validation cases. Each other row leaves out a fold.
        training = np.arange(len(self._labels)) < len(train.labels)
        fitted, judged = [training], [~training]
        folds = np.resize(np.unique(train.patients, return_inverse=True)[1] % _FOLDS, len(training))
        if unseen and len(val.labels) < _ENOUGH_TO_VALIDATE and folds.max() == _FOLDS - 1:
            fitted += [training & (folds != fold) for fold in range(_FOLDS)]
            judged += [training & (folds == fold) for fold in range(_FOLDS)]
        self._fitted, self._judged = np.array(fitted), np.array(judged)
        self._from_nothing: tuple[LinearLayer, float] | None = None

    def alone(self) -> LinearLayer:
        """The best layer for these cases alone."""
        return self._alone()[0]

    def adapted(self, shared: LinearLayer) -> LinearLayer:
        """`shared` plus a correction. The fewer the cases, the less the penalty lets it move."""
        start = LinearLayer(KEPT_OF_SHARED * shared.weight, KEPT_OF_SHARED * shared.bias)
        layer, loss = self._search(start, _PENALTIES, bias_penalty=3.0, untuned=30.0, margin=0.5)
        alone, loss_alone = self._alone()
        return alone if loss_alone < _CLEARLY_BETTER * loss and self._judged.sum() >= 20 else layer

    def _alone(self) -> tuple[LinearLayer, float]:
        if self._from_nothing is None:
            width, outputs = self.train.features.shape[1], self._task.outputs
            # Just under even odds, so that a finding which the site never labels is not named.
            zero = LinearLayer(np.zeros((width, outputs), np.float32), np.full(outputs, -0.01, np.float32))
            self._from_nothing = self._search(
                zero, _PENALTIES[3:], bias_penalty=0.1, untuned=0.01, margin=0.0
            )
        return self._from_nothing

    def _search(
        self,
        start: LinearLayer,
        penalties: Sequence[float],
        *,
        bias_penalty: float,
        untuned: float,
        margin: float,
    ) -> tuple[LinearLayer, float]:
        """Weaken the penalty for as long as the held-out loss falls. With nothing held out, use `untuned`.

        A weaker penalty is taken only if it lowers the summed loss by `margin`, which luck alone seldom does.
        """
        offsets = np.concatenate([start.logits(part.features) for part in (self.train, self.val)])
        weights = np.zeros((len(self._fitted), self._design.shape[1], self._task.outputs), np.float32)
        best = weights[0]
        lowest = previous = np.inf
        for penalty in penalties if self._judged.sum() >= 10 else [untuned]:
            each = np.full(self._design.shape[1], penalty, np.float32)
            each[-1] = max(penalty, bias_penalty)
            weights = self._fit(weights, offsets, each[:, None])
            loss = loss_and_gradient(
                self._task, self._design @ weights + offsets, self._labels, self._judged
            )[0]
            if not loss < previous:
                break
            if loss < lowest - margin:
                best, lowest = weights[0], loss
            previous = loss
        correction = self._directions.as_layer(best)
        return LinearLayer(start.weight + correction.weight, start.bias + correction.bias), lowest

    def _fit(self, start: np.ndarray, offsets: np.ndarray, penalty: np.ndarray) -> np.ndarray:
        """One set of weights for each row of `_fitted`, all solved as one problem."""
        count = len(self.train.labels)
        design, labels, fitted = self._design[:count], self._labels[:count], self._fitted[:, :count]

        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            loss, slopes = loss_and_gradient(self._task, design @ weights + offsets[:count], labels, fitted)
            pull = penalty * weights
            return loss + float(np.vdot(pull, weights)) / 2, design.T @ slopes + pull

        curvature = 0.05 * np.einsum("ij,ij->j", design, design)[:, None] + penalty
        return minimise(objective, start, curvature, tolerance=2e-4 * fitted.sum())


def loss_and_gradient(
    task: Task, logits: np.ndarray, labels: np.ndarray, counted: np.ndarray
) -> tuple[float, np.ndarray]:
    """The task's summed loss, and its gradient in the logits.

    `logits` is fits x cases x outputs, and `counted` says which cases count in each fit.
    """
    with torch.enable_grad():
        chosen = torch.from_numpy(logits[counted]).requires_grad_()
        loss = task.loss(chosen, torch.from_numpy(labels[counted.nonzero()[1]]))
        (slopes,) = torch.autograd.grad(loss, chosen)
    gradient = np.zeros_like(logits)
    gradient[counted] = slopes.numpy()
    return loss.item(), gradient


@dataclass(frozen=True)
class _Directions:
    """The main directions of standardised features. Fitting along these alone is many times quicker."""

    mean: np.ndarray
    axes: np.ndarray
    """Features x directions. It standardises as well."""

    @classmethod
    def of(cls, features: np.ndarray) -> tuple[Self, np.ndarray]:
        """Also returns `project(features)`."""
        cases, width = features.shape
        mean = features.mean(axis=0)
        scaled = features - mean
        variance = np.einsum("ij,ij->j", scaled, scaled) / cases
        # The floor keeps a feature that hardly varies here from being blown up.
        spread = np.sqrt((variance + 1e-4 * variance.mean()) * width + 1e-20)
        scaled /= spread
        # On HAM10000, twice as many directions gained nothing. More cases can tell more of them apart.
        count = min(max(256, cases // 10), 1024)
        if width <= count:
            basis = np.eye(width, dtype=np.float32)
        else:  # A randomised range finder (Halko et al., 2011).
            probes = np.random.default_rng(0).standard_normal((width, count), np.float32)
            spanning = scaled if cases <= count else (scaled @ probes).T @ scaled
            basis = torch.linalg.qr(torch.from_numpy(spanning.T))[0].numpy()
        projected = scaled @ basis
        rotation = np.linalg.eigh(projected.T @ projected)[1]
        return cls(mean, basis @ rotation / spread[:, None]), _with_ones(projected @ rotation)

    def project(self, features: np.ndarray) -> np.ndarray:
        """Cases x directions, then a column of ones for the bias."""
        return _with_ones((features - self.mean) @ self.axes)

    def as_layer(self, weights: np.ndarray) -> LinearLayer:
        """The layer that gives `project(features) @ weights`."""
        weight = self.axes @ weights[:-1]
        return LinearLayer(weight, weights[-1] - self.mean @ weight)


def _with_ones(columns: np.ndarray) -> np.ndarray:
    return np.pad(columns, ((0, 0), (0, 1)), constant_values=1)
