"""From decoded images to the tensor that a network reads."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def normalise(pixels: np.ndarray, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """uint8 images x height x width x channels to float32 images x channels x height x width, stored channels last."""
    count, height, width, channels = pixels.shape
    if channels != len(mean):  # A cube's slices are all grey.
        mean, std = [mean[0]] * channels, [std[0]] * channels
    # Whole rows, since broadcasting over three channels is several times slower.
    scale = (1 / (255 * torch.tensor(std))).repeat(width)
    shift = (torch.tensor(mean) / torch.tensor(std)).repeat(width)
    rows = torch.from_numpy(pixels.astype(np.float32)).reshape(count, height, channels * width)
    return rows.mul_(scale).sub_(shift).view(pixels.shape).permute(0, 3, 1, 2)


def flip_at_random(pixels: np.ndarray, random: np.random.Generator, *, upright: bool) -> None:
    """In place, mirror each image with probability one half. Unless `upright`, also flip it top to bottom."""
    images = torch.from_numpy(pixels)
    for axis in (2,) if upright else (1, 2):
        chosen = torch.from_numpy(random.random(len(images)) < 0.5)
        images[chosen] = images[chosen].flip(axis)
