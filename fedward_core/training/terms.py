"""One parameter's gradient for each patient of a pass, in a form that can be measured and added up.

Both forms measure the very float32 numbers that they later add. So however coarsely the forward and
backward passes were rounded, the norm that is clipped is the norm of what enters the sum.
"""

import torch
from torch import Tensor

from fedward_core.training.passes import Pass

CANCELLATION_SLACK = 2.0**-16
"""256 float32 roundings, relative to the size that a factored gradient would have if nothing cancelled."""

_SMALL = 1024
"""Up to this many values, the count of calls to torch matters more than the count of copies."""


class Explicit:
    """The gradients written out."""

    def __init__(self, per_image: Tensor, layout: Pass, shape: torch.Size, *, product: bool = False) -> None:
        self._shape, self._product = shape, product
        if product and per_image.dtype == torch.float32 and len(layout.counts) == len(layout.images):
            self._values = per_image[
                : len(layout.images)
            ]  # Nothing else holds a product, so it needs no copy.
            return
        self._values = per_image.new_empty((len(layout.counts), *per_image.shape[1:]), dtype=torch.float32)
        if shape.numel() <= _SMALL and per_image.is_cpu:
            self._values.zero_().index_add_(0, layout.owners, per_image[: len(layout.images)].float())
            return
        runs = list(layout.by_patient(per_image))
        for run, target in zip(runs, self._values.split([len(run) for run in runs]), strict=True):
            target.copy_(run[:, 0] if run.shape[1] == 1 else run.float().sum(1))

    def squared_norms(self) -> Tensor:
        # Only short rows are added up in float32.
        rows = torch.linalg.vector_norm(self._values, dim=-1)
        return rows.double().square().reshape(len(rows), -1).sum(1)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        total = weights @ _silenced(self._values.flatten(1), weights)
        return _arranged(total, self._shape) if self._product else total.view(self._shape)


class Factored:
    """Σₜ gₜ aₜᵀ over a patient's positions t, kept as the factors g and a: rows x positions x width.

    Its squared norm is Σₛₜ (gₛ·gₜ)(aₛ·aₜ), the ghost norm of Li et al. (2022).
    """

    def __init__(self, backprops: Tensor, activations: Tensor, layout: Pass, shape: torch.Size) -> None:
        self._layout, self._shape = layout, shape
        self._backprops = backprops[: len(layout.images)].detach().float()
        self._activations = activations[: len(layout.images)].detach().float()

    def squared_norms(self) -> Tensor:
        runs = (self._layout.by_patient(factor) for factor in (self._backprops, self._activations))
        return torch.cat([ghost_norms(*map(gram, pair)) for pair in zip(*runs, strict=True)])

    def weighted_sum(self, weights: Tensor) -> Tensor:
        weights = self._layout.per_row(weights)
        backprops = _silenced(self._backprops, weights) * weights[:, None, None]
        activations = _silenced(self._activations, weights)
        return _arranged(backprops.flatten(0, 1).T @ activations.flatten(0, 1), self._shape)


Term = Explicit | Factored


def product_term(backprops: Tensor, activations: Tensor, layout: Pass, shape: torch.Size) -> Term:
    """The form that takes less memory, which is also the one that takes less arithmetic."""
    _, positions, outer = backprops.shape
    inner = activations.shape[2]
    if positions * (inner + outer) < inner * outer or positions == 1:
        return Factored(backprops, activations, layout, shape)
    return Explicit(backprops.mT @ activations, layout, shape, product=True)


def _arranged(product: Tensor, shape: torch.Size) -> Tensor:
    """A convolution's product has its input channels last, and its weight has them second."""
    return product.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1)


def ghost_norms(backprops: Tensor, activations: Tensor) -> Tensor:
    """Each patient's squared norm, from the Gram matrices of the two factors.

    It is an upper bound: the products can cancel, but their rounding errors need not.
    """
    products = backprops * activations
    uncancelled = products.diagonal(dim1=1, dim2=2).sqrt().sum(1).square()
    return products.sum((1, 2)).clamp(min=0) + CANCELLATION_SLACK * uncancelled


def gram(factor: Tensor) -> Tensor:
    """Each patient's inner products, in float64, for a factor of patients x images x positions x width."""
    positions = factor.flatten(1, 2)
    if positions.shape[1] == 1:
        products = torch.linalg.vector_norm(positions, dim=2, keepdim=True).double().square()
    else:
        products = (positions @ positions.mT).double()
    # More than float32 can lose to underflow, which a huge other factor would magnify.
    products.diagonal(dim1=1, dim2=2).add_(1e-30)
    return products


def _silenced(values: Tensor, weights: Tensor) -> Tensor:
    """Blank the rows of weight zero, since zero times NaN is NaN."""
    return values if weights.all() else values.index_fill(0, torch.where(weights == 0)[0], 0)
