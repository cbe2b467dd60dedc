"""What turns a vector of features into logits."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from fedward_core.models.seeding import initialise
from fedward_core.settings import ModelSettings

BIAS_INPUT = 0.1
"""A centred head's bias is a weight on this constant. On the usual 1, it would take half of each clipped gradient."""


def unit_length(features: Tensor) -> Tensor:
    return nn.functional.normalize(features, dim=1)


class Centre(nn.Module):
    """Subtracts the study's private mean, so that clipping spends no norm on what all images share."""

    centre: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.pad(unit_length(features - self.centre), (0, 1), value=BIAS_INPUT)


def with_bias(weights: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """A centred head's weights, changed so that its bias gives these logits."""
    rows = weights.reshape(len(logits), -1).copy()
    rows[:, -1] = logits / BIAS_INPUT
    return rows.ravel()


def build_head(settings: ModelSettings, width: int, classes: int, generator: torch.Generator) -> nn.Module:
    frozen = settings.train == "head"
    if settings.head == "fedvitbloc":
        return _fedvitbloc(width, classes, generator, input_scale=math.sqrt(width) if frozen else 1.0)
    head = nn.Linear(width + 1, classes, bias=False) if settings.centre else nn.Linear(width, classes)
    # A zero head would pass no gradient to the layers under it.
    initialise(head, generator, gain=0.0 if frozen else 0.5)
    return head


def _fedvitbloc(width: int, classes: int, generator: torch.Generator, *, input_scale: float) -> nn.Module:
    """FedViTBloc, section 3.3: unflatten, convolve, max-pool, two hidden layers. It gives no sizes."""
    rows = max(divisor for divisor in range(1, math.isqrt(width) + 1) if width % divisor == 0)
    columns, pool = width // rows, min(rows, 2)
    convolution = nn.Conv2d(1, 8, 3, padding=1)
    head = nn.Sequential(
        nn.Unflatten(1, (1, rows, columns)),
        convolution,
        nn.MaxPool2d(pool),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(8 * (rows // pool) * (columns // pool), 128),
        nn.ReLU(),
        nn.Linear(128, 64),
        nn.ReLU(),
        nn.Linear(64, classes),
    )
    initialise(head, generator)
    initialise(head[-1], generator, gain=0.5)
    # Features of unit length have entries of about 1/√width.
    initialise(convolution, generator, gain=input_scale)
    return head
