"""Refusing at plan time a model that could not be trained, or not privately."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fedward_core.errors import ModelError
from fedward_core.models.classifier import Classifier, build
from fedward_core.settings import ModelSettings
from fedward_core.training.clipping import CLIP_MARGIN, GradientSum
from fedward_core.training.hardware import FLOAT32_CPU
from fedward_core.training.passes import Pass

TOLERANCE = 0.02
"""Relative to the gradient's norm. Rounding may flip a ReLU; a wrong rule errs by far more."""


def check_trainable(
    settings: ModelSettings, classes: int, *, private_training: bool, weights_folder: Path | None = None
) -> None:
    """Raise ModelError unless the model loads, runs at its image size and, if asked, trains privately."""
    model = build(settings, classes, 0, private_training=private_training, weights_folder=weights_folder)
    if model.backbone is not None:
        model.backbone.load()
    if private_training:
        check_patient_gradients(model)


def check_patient_gradients(model: Classifier) -> None:
    """Compare the training engine with a plain loop, on two generated patients. Disturbs the weights."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        # A layer that starts at zero would hide the gradients of all those before it.
        for parameter in model.private.trainable().values():
            if not parameter.any():
                parameter.normal_(std=0.02, generator=generator)
    inputs = torch.randn(3, *model.input_shape, generator=generator)
    labels, counts = torch.tensor([0, 1, 1]), [2, 1]
    loop = [_alone(model, *own) for own in zip(inputs.split(counts), labels.split(counts), strict=True)]
    norms = [float(np.linalg.norm(gradient)) for gradient in loop]
    if not all(0 < norm < np.inf for norm in norms):
        raise ModelError(
            f'"{model.settings.name}" has no usable gradient with its normalisation statistics frozen, as '
            "patient privacy needs them. Set its pretrained=true, or choose another model."
        )
    clip = min(norms) / 2
    expected = sum(each * (clip * (1 - CLIP_MARGIN) / norm) for each, norm in zip(loop, norms, strict=True))
    engine = GradientSum(model.private.eval(), FLOAT32_CPU)
    engine.add_clipped(inputs, labels, Pass(np.arange(3), np.array(counts)), rows=3, clip=clip)
    if not np.linalg.norm(engine.flat() - expected) <= TOLERANCE * clip:
        raise ModelError(
            f'"{model.settings.name}" gives other gradients for a batch than for one patient at a time, so '
            "it cannot be trained privately. Set its train=head, or choose another model."
        )


def _alone(model: Classifier, inputs: Tensor, labels: Tensor) -> np.ndarray:
    total = GradientSum(model.private.eval(), FLOAT32_CPU)
    total.add(inputs, labels)
    return total.flat()
