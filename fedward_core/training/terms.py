"""One parameter's gradient for each patient of a pass, in a form that can be measured and added up.

Both forms measure the very float32 numbers that they later add. So however coarsely the forward and
backward passes were rounded, the norm that is clipped is the norm of what enters the sum.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fedward_core.training.passes import Pass

CANCELLATION_SLACK = 2.0**-16
"""256 float32 roundings, relative to the size that a factored gradient would have if nothing cancelled."""

Arrange = Callable[[Tensor], Tensor]
"""From a term's own order of values to its parameter's shape."""


class Explicit:
    """The gradients written out."""

    def __init__(self, per_image: Tensor, layout: Pass, arrange: Arrange) -> None:
        self._arrange = arrange
        self._values = per_image.new_empty((len(layout.counts), *per_image.shape[1:]), dtype=torch.float32)
        runs = list(layout.by_patient(per_image))
        for run, target in zip(runs, self._values.split([len(run) for run in runs]), strict=True):
            target.copy_(run[:, 0] if run.shape[1] == 1 else run.float().sum(1))

    def squared_norms(self) -> Tensor:
        # Only short rows are added up in float32.
        rows = torch.linalg.vector_norm(self._values, dim=-1)
        return rows.double().square().reshape(len(rows), -1).sum(1)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return self._arrange(weights @ _silenced(self._values.flatten(1), weights))


class Factored:
    """Σₜ gₜ aₜᵀ over a patient's positions t, kept as the factors g and a: rows x positions x width.

    Its squared norm is Σₛₜ (gₛ·gₜ)(aₛ·aₜ), the ghost norm of Li et al. (2022).
    """

    def __init__(self, backprops: Tensor, activations: Tensor, layout: Pass, arrange: Arrange) -> None:
        self._layout, self._arrange = layout, arrange
        self._backprops = backprops[: len(layout.images)].float()
        self._activations = activations[: len(layout.images)].float()

    def squared_norms(self) -> Tensor:
        """An upper bound: the products can cancel, but their rounding errors need not."""
        bounds = []
        runs = (self._layout.by_patient(factor) for factor in (self._backprops, self._activations))
        for backprops, activations in zip(*runs, strict=True):
            products = _gram(backprops) * _gram(activations)
            uncancelled = products.diagonal(dim1=1, dim2=2).sqrt().sum(1).square()
            bounds.append(products.sum((1, 2)).clamp(min=0) + CANCELLATION_SLACK * uncancelled)
        return torch.cat(bounds)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        weights = self._layout.per_row(weights)
        backprops = _silenced(self._backprops, weights) * weights[:, None, None]
        return self._arrange(backprops.flatten(0, 1).T @ _silenced(self._activations, weights).flatten(0, 1))


Term = Explicit | Factored


def product_term(backprops: Tensor, activations: Tensor, layout: Pass, arrange: Arrange) -> Term:
    """The form that takes less memory, which is also the one that takes less arithmetic."""
    _, positions, outer = backprops.shape
    inner = activations.shape[2]
    if positions * (inner + outer) < inner * outer or positions == 1:
        return Factored(backprops, activations, layout, arrange)
    return Explicit(backprops.mT @ activations, layout, arrange)


def _gram(factor: Tensor) -> Tensor:
    positions = factor.flatten(1, 2)
    if positions.shape[1] == 1:
        gram = torch.linalg.vector_norm(positions, dim=2, keepdim=True).double().square()
    else:
        gram = (positions @ positions.mT).double()
    # More than float32 can lose to underflow, which a huge other factor would magnify.
    gram.diagonal(dim1=1, dim2=2).add_(1e-30)
    return gram


def _silenced(values: Tensor, weights: Tensor) -> Tensor:
    """Blank the rows of weight zero, since zero times NaN is NaN."""
    return values if weights.all() else values.index_fill(0, torch.where(weights == 0)[0], 0)
