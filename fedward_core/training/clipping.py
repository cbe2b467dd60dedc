"""The sum of clipped per-patient gradients, on whose sensitivity patient privacy rests."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fedward_core.models.classifier import Network
from fedward_core.tasks import Task
from fedward_core.training.class_token import only_class_token
from fedward_core.training.hardware import Hardware
from fedward_core.training.passes import Pass
from fedward_core.training.tape import Tape, UntapedError
from fedward_core.training.terms import Explicit, Term

CLIP_MARGIN = 2.0**-10
"""Patients are clipped this much below the bound, which leaves room for the rounding of float32 sums."""

LARGEST_NORM = 1e20
"""Beyond it a gradient counts as not finite, and is left out: float32 could not hold its scale factor."""


class GradientSum:
    """Adds up passes in float64, for a network in eval mode whose parameters stay as they are."""

    def __init__(self, network: Network, task: Task, hardware: Hardware) -> None:
        self._task = task
        self._network, self._hardware = network, hardware
        self._parameters = list(network.trainable().values())
        self._tape, self.taped = Tape(self._parameters, hardware.dtype), True
        self._convolutions = hardware.fast_convolutions()
        self._totals: dict[int, Tensor] = {}

    def add(self, inputs: Tensor, labels: Tensor) -> None:
        """Add the gradient of these images, unclipped."""
        for position, gradient in self._plain(inputs, labels).items():
            self._accumulate(position, gradient)

    def add_clipped(self, inputs: Tensor, labels: Tensor, layout: Pass, *, rows: int, clip: float) -> None:
        """Add each patient's gradient, scaled down to a norm of at most `clip`."""
        for terms in self._terms(inputs, labels, layout, rows):
            weights = clip_factors(
                torch.stack([term.squared_norms() for term in terms.values()]).sum(0), clip
            )
            for position, term in terms.items():
                self._accumulate(position, term.weighted_sum(weights))

    def flat(self) -> Tensor:
        """The sum so far as one vector, on the device."""
        sizes = [parameter.numel() for parameter in self._parameters]
        flat = torch.zeros(sum(sizes), dtype=torch.float64, device=self._hardware.device)
        pieces = flat.split(sizes)
        for position, total in self._totals.items():
            pieces[position].view(total.shape).copy_(total)
        return flat

    def _terms(self, inputs: Tensor, labels: Tensor, layout: Pass, rows: int) -> Iterator[dict[int, Term]]:
        """For the whole pass at once or, where the tape cannot follow, for one patient after another."""
        if self.taped:
            # Kernels, and so their rounding, change with the batch's shape. With one shape for every pass,
            # a patient's gradient does not depend on who else was sampled.
            loss = partial(
                summed_loss, self._network, self._task, _padded(inputs, rows), labels, self._hardware
            )
            try:
                with self._convolutions:
                    terms = self._tape.terms(loss, layout, rows)
            except UntapedError:
                self.taped = False
            else:
                yield terms
                return
        counts, alone = layout.counts.tolist(), Pass(np.zeros(1, int), np.ones(1, int))
        for own in zip(inputs.split(counts), labels.split(counts), strict=True):
            gradients = self._plain(*own).items()
            yield {at: Explicit(torch.atleast_1d(each)[None], alone, each.shape) for at, each in gradients}

    def _plain(self, inputs: Tensor, labels: Tensor) -> dict[int, Tensor]:
        with self._convolutions:
            loss = summed_loss(self._network, self._task, inputs, labels, self._hardware)
        gradients = torch.autograd.grad(loss, self._parameters, allow_unused=True)
        return {position: gradient for position, gradient in enumerate(gradients) if gradient is not None}

    def _accumulate(self, position: int, values: Tensor) -> None:
        if position in self._totals:
            self._totals[position] += values
        else:
            self._totals[position] = values.double()


def clip_factors(squared_norms: Tensor, clip: float) -> Tensor:
    """What each patient's gradient is multiplied by, so that its norm is under `clip`."""
    norms = squared_norms.sqrt()
    factors = (clip * (1 - CLIP_MARGIN) / norms).clamp(max=1)
    return torch.where(norms < LARGEST_NORM, factors, 0).float()


def summed_loss(network: nn.Module, task: Task, inputs: Tensor, labels: Tensor, hardware: Hardware) -> Tensor:
    """The task's loss, summed over the rows that have a label."""
    with hardware.autocast(), only_class_token(network):
        logits = network(inputs.to(hardware.device))
    return task.loss(logits[: len(labels)].float(), labels.to(hardware.device))


def _padded(inputs: Tensor, rows: int) -> Tensor:
    if len(inputs) == rows:
        return inputs
    last = inputs.movedim(1, -1)
    return torch.cat([last, last.new_zeros(rows - len(inputs), *last.shape[1:])]).movedim(-1, 1)
