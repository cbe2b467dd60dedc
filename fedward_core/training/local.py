"""What a site does with a model and its own images."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from fedward_core.dp.mechanism import Mechanism
from fedward_core.models.classifier import Classifier
from fedward_core.models.seeding import draws_at_random, seeded
from fedward_core.settings import TrainingSettings
from fedward_core.training.clipping import GradientSum, summed_loss
from fedward_core.training.hardware import FLOAT32_CPU, Hardware
from fedward_core.training.inputs import Examples, Inputs
from fedward_core.training.linear_head import is_linear_head, linear_gradient_sum
from fedward_core.training.optimiser import Optimiser
from fedward_core.training.passes import deal, rows_per_pass


@torch.no_grad()
def predict(model: Classifier, inputs: Inputs) -> np.ndarray:
    """Probabilities, images x classes, in float32 throughout."""
    hardware = Hardware(_hardware_for(model).device, torch.float32)
    probabilities = np.empty((len(inputs), model.classes), np.float32)
    with hardware.hosting(model.private.eval()):
        for images in _split(np.arange(len(inputs)), rows_per_pass(model.input_shape)):
            logits = model.private(inputs.take(images).to(hardware.device))
            probabilities[images] = model.task.tensor_probabilities(logits).cpu().numpy()
    return probabilities


def train(
    model: Classifier,
    examples: Examples,
    settings: TrainingSettings,
    *,
    mechanism: Mechanism | None,
    size: int,
    seed: int | None = None,
) -> None:
    """Train `model` in place: by the steps of `mechanism`, or else for ordinary epochs.

    `size` is the declared number of images. The true one is private, so DP-SGD must not divide by it.
    `seed` fixes the shuffling, flips and dropout. It never touches the mechanism's sampling or noise.
    """
    hardware = _hardware_for(model)
    random = np.random.default_rng(seed)
    with hardware.hosting(model.private):
        parameters = list(model.private.trainable().values())
        optimiser = Optimiser(parameters, settings)
        if mechanism is None:
            for _ in range(settings.local_epochs):
                _epoch(model, examples, settings, optimiser, hardware, random)
            return
        for _ in range(mechanism.steps):
            patients = mechanism.sample(examples.patient_count)
            total = _sum(model, examples, patients, mechanism.clip, settings.augment, hardware, random)
            gradient = mechanism.add_noise(total, torch).div_(mechanism.sample_rate * size)
            pieces = gradient.split([parameter.numel() for parameter in parameters])
            for parameter, piece in zip(parameters, pieces, strict=True):
                parameter.grad = torch.empty_like(parameter).copy_(piece.view(parameter.shape))
            optimiser.step()


def gradient_sum(
    model: Classifier,
    examples: Examples,
    patients: np.ndarray | None,
    *,
    clip: float | None,
    augment: bool,
    seed: int | None = None,
) -> np.ndarray:
    """The float64 sum, over `patients` or everyone, of each one's gradient clipped to `clip`. No noise.

    It has `model.parameter_count` values. The model runs in eval mode and is left unchanged. `seed` fixes the flips.
    """
    hardware = _hardware_for(model)
    with hardware.hosting(model.private):
        total = _sum(model, examples, patients, clip, augment, hardware, np.random.default_rng(seed))
    return total.cpu().numpy()


def _sum(
    model: Classifier,
    examples: Examples,
    patients: np.ndarray | None,
    clip: float | None,
    augment: bool,
    hardware: Hardware,
    random: np.random.Generator,
) -> Tensor:
    owners = examples.patients
    images = np.arange(len(owners)) if patients is None else np.flatnonzero(np.isin(owners, patients))
    if is_linear_head(model):
        return torch.from_numpy(linear_gradient_sum(model, examples, images, clip))
    # In eval mode BatchNorm neither mixes patients nor learns from them.
    total = GradientSum(model.private.eval(), model.task, hardware)
    rows = rows_per_pass(model.input_shape)
    if clip is None:
        for part in _split(images, rows):
            total.add(*_batch(examples, part, augment, random))
    else:
        for layout in deal(owners, images, rows):
            total.add_clipped(*_batch(examples, layout.images, augment, random), layout, rows=rows, clip=clip)
    return total.flat()


def _epoch(
    model: Classifier,
    examples: Examples,
    settings: TrainingSettings,
    optimiser: Optimiser,
    hardware: Hardware,
    random: np.random.Generator,
) -> None:
    order = random.permutation(len(examples.labels))
    batches = _split(order, settings.batch_size or max(len(order), 1))
    if len(batches) > 1 and len(batches[-1]) == 1 < len(batches[0]):
        batches[-2:] = [np.concatenate(batches[-2:])]
    # BatchNorm normalises over one forward pass, so a model that has it gets larger ones.
    rows = rows_per_pass(model.input_shape) * (8 if model.statistic_count else 1)
    has_dropout, convolutions = draws_at_random(model.private), hardware.fast_convolutions()
    for batch in batches:
        model.private.train(len(batch) > 1 or not model.statistic_count)
        for part in np.array_split(batch, -(-len(batch) // rows)):
            inputs, labels = _batch(examples, part, settings.augment, random)
            dropout = seeded(int(random.integers(2**63)), hardware.device) if has_dropout else nullcontext()
            with dropout, convolutions:
                loss = summed_loss(model.private, model.task, inputs, labels, hardware)
            (loss / len(batch)).backward()
        optimiser.step()


def _batch(
    examples: Examples, images: np.ndarray, augment: bool, random: np.random.Generator
) -> tuple[Tensor, Tensor]:
    inputs = examples.inputs.take(images, augment=augment, random=random)
    return inputs, torch.from_numpy(examples.labels[images]).long()


def _split(images: np.ndarray, size: int) -> list[np.ndarray]:
    return [images[start : start + size] for start in range(0, len(images), size)]


def _hardware_for(model: Classifier) -> Hardware:
    """A head on cached features is too small to gain from a GPU or from bfloat16."""
    return Hardware.detect() if model.backbone is None else FLOAT32_CPU
