"""Training part of a body: its last blocks, or LoRA adapters (Hu et al., 2022)."""

import re

import torch
from torch import Tensor, nn

from fedward_core.errors import ModelError
from fedward_core.models.seeding import initialise
from fedward_core.settings import ModelSettings


def train_last_blocks(body: nn.Module, settings: ModelSettings) -> None:
    """Freeze all that comes before the body's last `last_blocks` blocks."""
    blocks = _blocks(body)
    if settings.last_blocks > len(blocks):
        raise ModelError(
            f'last_blocks is {settings.last_blocks}, but "{settings.name}" has {len(blocks)} blocks. '
            "Lower it or set train=all."
        )
    for name, parameter in body.named_parameters():
        if f"{name}.".startswith(blocks[-settings.last_blocks]):
            break
        parameter.requires_grad_(False)


def _blocks(body: nn.Module) -> list[str]:
    """The names of the body's blocks in order, each ending in a dot.

    Most bodies number them, as in `layer4.1`. The others name them, as in `denseblock4.denselayer16`.
    """
    names = [name for name, _ in body.named_parameters()]
    numbered = (re.match(r"([^.]+\.)*?\d+\.", name) for name in names)
    return list(dict.fromkeys(match[0] for match in numbered if match)) or _named_blocks(body, "")


def _named_blocks(module: nn.Module, prefix: str) -> list[str]:
    """The parts that are built of several layers. A part that repeats such parts is a stage, and is opened."""
    blocks = []
    for name, part in _composite_parts(module).items():
        inner = _composite_parts(part).values()
        is_stage = any(map(_composite_parts, inner)) or (inner and isinstance(part, nn.ModuleDict))
        blocks += _named_blocks(part, f"{prefix}{name}.") if is_stage else [f"{prefix}{name}."]
    return blocks


def _composite_parts(module: nn.Module) -> dict[str, nn.Module]:
    return {
        name: part
        for name, part in module.named_children()
        if any("." in inner for inner, _ in part.named_parameters())
    }


class Adapted(nn.Module):
    """A frozen layer plus a trained correction of low rank, which starts at zero."""

    def __init__(self, base: nn.Linear | nn.Conv2d, rank: int, generator: torch.Generator) -> None:
        super().__init__()
        self.base = base
        outer, inner = base.weight.shape[:2]
        self.down: nn.Linear | nn.Conv2d
        self.up: nn.Linear | nn.Conv2d
        if isinstance(base, nn.Linear):
            self.down, self.up = nn.Linear(inner, rank, bias=False), nn.Linear(rank, outer, bias=False)
        else:
            geometry = {key: getattr(base, key) for key in ("kernel_size", "stride", "padding", "dilation")}
            self.down = nn.Conv2d(inner, rank, bias=False, **geometry)
            self.up = nn.Conv2d(rank, outer, 1, bias=False)
        initialise(self.down, generator, gain=1.0)
        nn.init.zeros_(self.up.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.base(inputs) + self.up(self.down(inputs))

    @property
    def weight(self) -> Tensor:
        """With the correction added. Some bodies, such as BEiT, read a layer's weight instead of calling it."""
        correction = self.up.weight.flatten(1) @ self.down.weight.flatten(1)
        return self.base.weight + correction.view(self.base.weight.shape)

    @property
    def bias(self) -> Tensor | None:
        """The frozen layer's."""
        return self.base.bias


def add_adapters(body: nn.Module, settings: ModelSettings, generator: torch.Generator) -> None:
    """Freeze `body`, and adapt its attention layers or, if it has none, every dense layer."""
    body.requires_grad_(False)
    layers = {
        name: layer
        for name, layer in body.named_modules()
        if isinstance(layer, nn.Linear) or (type(layer) is nn.Conv2d and layer.groups == 1)
    }
    chosen = [name for name in layers if ".attn." in name] or list(layers)
    if not chosen:
        raise ModelError(f'"{settings.name}" has no layer that LoRA can adapt. Set train=last or train=all.')
    for name in chosen:
        body.set_submodule(name, Adapted(layers[name], settings.lora_rank, generator))


@torch.no_grad()
def merge_adapters(module: nn.Module) -> None:
    """Fold each correction into its layer, in place."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, Adapted):
            layer.base.weight.copy_(layer.weight)
            module.set_submodule(name, layer.base)
