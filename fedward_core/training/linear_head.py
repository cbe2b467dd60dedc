"""The clipped gradient sum of a linear head on cached features, in closed form.

An image's gradient is r xᵀ, where x is its features and r is the loss's gradient at its logits. So the sum is one
matrix product, and a patient's norm needs only the inner products of their features, which no round changes.
"""

import numpy as np
import torch
from torch import Tensor, nn

from fedward_core.models.classifier import Classifier
from fedward_core.training.clipping import clip_factors
from fedward_core.training.inputs import Examples
from fedward_core.training.passes import Pass, deal
from fedward_core.training.terms import ghost_norms, gram

BLOCK_ROWS = 256
"""Every product has this many rows, so that an image is rounded alike whoever else is there."""


def is_linear_head(model: Classifier) -> bool:
    """Whether `linear_gradient_sum` can stand in for the tape."""
    return model.backbone is not None and type(model.private[-1]) is nn.Linear


def linear_gradient_sum(
    model: Classifier, examples: Examples, images: np.ndarray, clip: float | None
) -> np.ndarray:
    """The float64 sum of the gradients of `images`, clipped by patient, in the order of `model.vector()`."""
    if not len(images):
        return np.zeros(model.parameter_count)
    if clip is None:
        layout = Pass(images, np.ones(len(images), int))
    else:
        (layout,) = deal(examples.patients, images, rows=len(images))
    inputs = examples.derived.get(HeadInputs)
    if inputs is None or not inputs.are_for(model, layout):
        inputs = examples.derived[HeadInputs] = HeadInputs(model, examples, layout)

    head = model.private[-1]
    weight = torch.column_stack([part.detach() for part in head.parameters()])
    logits = torch.cat([(weight @ block.T).T for block in inputs.blocks])[
        : len(layout.images)
    ].requires_grad_()
    with torch.enable_grad():
        loss = model.task.loss(logits, torch.from_numpy(examples.labels[layout.images]).long())
    (residuals,) = torch.autograd.grad(loss, logits)
    if clip is not None:
        runs = zip(layout.by_patient(residuals[:, None]), inputs.grams, strict=True)
        squares = torch.cat([ghost_norms(gram(run), features) for run, features in runs])
        factors = layout.per_row(clip_factors(squares, clip))[:, None]
        residuals = torch.where(factors > 0, residuals * factors, 0)

    total = torch.zeros(weight.shape, dtype=torch.float64)
    for part, block in zip(_blocks(residuals), inputs.blocks, strict=True):
        total += part.T @ block
    return torch.cat([part.flatten() for part in total.split(head.in_features, dim=1)]).numpy()


class HeadInputs:
    """What the head reads for the images of one layout. A full-batch study reuses it in every round."""

    def __init__(self, model: Classifier, examples: Examples, layout: Pass) -> None:
        self._layout = layout
        self._centres = [centre.clone() for centre in model.private.buffers()]
        *before, head = model.private
        rows = nn.Sequential(*before)(examples.inputs.take(layout.images))
        if head.bias is not None:
            rows = nn.functional.pad(rows, (0, 1), value=1)
        self.grams = [gram(run) for run in layout.by_patient(rows[:, None])]
        # Their Gram matrices already give such patients a factor of zero, but zero times NaN is NaN.
        self.blocks = _blocks(rows.nan_to_num_(0, 0, 0))

    def are_for(self, model: Classifier, layout: Pass) -> bool:
        """Whether the images, their grouping and the model's centre are still the same."""
        centres = list(model.private.buffers())
        return (
            np.array_equal(layout.images, self._layout.images)
            and np.array_equal(layout.counts, self._layout.counts)
            and len(centres) == len(self._centres)
            and all(map(torch.equal, centres, self._centres, strict=True))
        )


def _blocks(rows: Tensor) -> list[Tensor]:
    *whole, last = rows.split(BLOCK_ROWS)
    return [*whole, nn.functional.pad(last, (0, 0, 0, BLOCK_ROWS - len(last)))]
