"""Refusing at plan time a model that could not be trained, or not privately."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fedward_core.errors import ModelError
from fedward_core.models.classifier import Classifier, Network, build
from fedward_core.settings import ModelSettings
from fedward_core.training.clipping import CLIP_MARGIN, GradientSum, summed_loss
from fedward_core.training.hardware import FLOAT32_CPU
from fedward_core.training.passes import Pass, rows_per_pass

TOLERANCE = 0.02
"""Relative to the clipping bound. Rounding may flip a ReLU; a wrong rule errs by far more."""


def check_trainable(
    settings: ModelSettings,
    classes: int,
    *,
    private_training: bool,
    task: str = "multiclass",
    weights_folder: Path | None = None,
) -> None:
    """Raise ModelError unless the model loads, runs at its image size and, if asked, trains privately."""
    model = build(
        settings, classes, 0, private_training=private_training, task=task, weights_folder=weights_folder
    )
    if private_training:
        check_patient_gradients(model)


def check_patient_gradients(model: Classifier) -> None:
    """Compare the training engine with a plain loop, on two generated patients. Disturbs the weights."""
    network, generator = model.private.eval(), torch.Generator().manual_seed(0)

    def refusal(fault: str, remedy: str = "train=head") -> ModelError:
        return ModelError(
            f'"{model.settings.name}" cannot be trained privately: {fault}. '
            f"Set its {remedy}, or choose another model."
        )

    with torch.no_grad():
        # A layer that starts at or near zero would hide the gradients of those before it.
        for parameter in network.trainable().values():
            if torch.linalg.vector_norm(parameter, math.inf) < 1e-3:
                parameter.normal_(std=0.02, generator=generator)
    inputs = torch.randn(3, *reversed(model.input_shape), generator=generator).movedim(-1, 1)
    labels = torch.from_numpy(model.task.labels_of_classes(np.array([0, 1, 1]))).long()
    counts = [2, 1]
    loop = [_gradient(model, *own) for own in zip(inputs.split(counts), labels.split(counts), strict=True)]
    norms = [_norm(gradient) for gradient in loop]
    if not all(0 < norm < math.inf for norm in norms):
        raise refusal("with frozen statistics its gradient is zero or not finite", "pretrained=true")
    if _mixes(network, inputs):
        raise refusal("one image's output depends on the others in its batch")
    clip = min(norms) / 2
    expected = sum(each.mul_(clip * (1 - CLIP_MARGIN) / norm) for each, norm in zip(loop, norms, strict=True))
    # A network that the tape cannot follow at 3 rows may seem to fit it at the true number.
    for rows in (3, rows_per_pass(model.input_shape)):
        engine = GradientSum(network, model.task, FLOAT32_CPU)
        engine.add_clipped(inputs, labels, Pass(np.arange(3), np.array(counts)), rows=rows, clip=clip)
        if not _norm(engine.flat().float().sub_(expected)) <= TOLERANCE * clip:
            raise refusal("a batch gives other gradients than one patient at a time")
        if engine.taped:
            break


def _gradient(model: Classifier, inputs: Tensor, labels: Tensor) -> Tensor:
    network = model.private
    loss = summed_loss(network, model.task, inputs, labels, FLOAT32_CPU)
    gradients = torch.autograd.grad(loss, list(network.trainable().values()), materialize_grads=True)
    return torch.cat([gradient.reshape(-1) for gradient in gradients])


@torch.no_grad()
def _mixes(network: Network, inputs: Tensor) -> bool:
    return not torch.equal(network(inputs[[0, 1]])[0], network(inputs[[0, 2]])[0])


def _norm(vector: Tensor) -> float:
    return math.hypot(*(float(piece.double().norm()) for piece in vector.split(2**16)))
