"""Initial weights that follow from the plan's seed, so that sites agree on them without exchanging any."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

_GLOBAL_GENERATOR = threading.RLock()
"""Held by whoever draws from torch's global generator, so that no other thread disturbs a seeded build."""


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[torch.Generator]:
    """Seed torch's global generators, of the CPU and of `device`, and put them back afterwards. Yields our own."""
    gpus = [device.index] if device and device.type == "cuda" else []
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=gpus):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
            generator.manual_seed(seed)
        yield torch.Generator().manual_seed(seed)


def draws_at_random(module: nn.Module) -> bool:
    """Whether training it draws from torch's global generator: by dropout, or by timm's dropped paths."""
    rates = (
        vars(layer).get(key) for layer in module.modules() for key in ("p", "drop_prob", "drop_rate", "prob")
    )
    return any(isinstance(rate, float) and rate > 0 for rate in rates)


def initialise(module: nn.Module, generator: torch.Generator, gain: float = math.sqrt(2)) -> None:
    """He initialisation, which keeps the signal's scale where BatchNorm is frozen and cannot."""
    with torch.no_grad():
        for layer in module.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d | nn.Conv3d):
                bound = gain * math.sqrt(3 / layer.weight[0].numel())
                # Uniform draws are the same bit for bit on every processor; normal ones are not.
                layer.weight.copy_((torch.rand(layer.weight.shape, generator=generator) * 2 - 1) * bound)
                if layer.bias is not None:
                    layer.bias.zero_()
