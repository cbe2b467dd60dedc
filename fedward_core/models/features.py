"""The frozen, public backbone whose features a head is trained on."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from fedward_core.errors import ModelError
from fedward_core.models.bodies import HALVES, load_body
from fedward_core.models.heads import unit_length
from fedward_core.settings import ModelSettings

RECIPE = 1
"""Raise it whenever an image's features would change, so that no cache serves the old ones."""

KNOWN_VITS = {
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k": 192,
    "vit_small_patch16_224.augreg_in21k_ft_in1k": 384,
    "vit_base_patch16_224.augreg2_in21k_ft_in1k": 768,
}
"""Token widths. With these, a process that finds every feature cached needs neither timm nor the weights."""

FLIPS = ((), (3,), (2,), (2, 3))


class FeatureExtractor(nn.Module):
    """Normalised images in, features of unit length out. The body is loaded when first needed."""

    body: nn.Module | None

    def __init__(self, settings: ModelSettings, seed: int, weights_folder: Path | None) -> None:
        super().__init__()
        self.settings, self._seed, self._weights_folder = settings, seed, weights_folder
        self.body = None
        self._tokens_per_block = 1 if settings.focus else 2
        if settings.name in KNOWN_VITS and settings.feature_blocks:
            self.name, self.mean, self.std = settings.name, HALVES, HALVES
            self.width = self._tokens_per_block * KNOWN_VITS[settings.name] * len(settings.feature_blocks)
        else:
            self.load()
        self.register_state_dict_pre_hook(_load_first)
        self.register_load_state_dict_pre_hook(_load_first)
        self.eval()

    @property
    def identity(self) -> str:
        """A digest of the weights' origin and the preprocessing: equal for extractors that agree."""
        settings = self.settings
        untrained = not (settings.pretrained or settings.weights_sha256)
        origin = [self._seed, version("torch"), version("timm")] if untrained else settings.weights_sha256
        pooling = [settings.feature_blocks, settings.focus, settings.views]
        reading = [settings.input, settings.decoding, settings.window, settings.image_size]
        recipe = [RECIPE, reading, pooling, self.mean, self.std]
        return hashlib.sha256(json.dumps([self.name, origin, recipe]).encode()).hexdigest()

    def load(self) -> nn.Module:
        if self.body is None:
            body = load_body(self.settings, self._seed, self._weights_folder)
            self.name, self.mean, self.std = body.name, body.mean, body.std
            self.taps = _taps(body.module, self.settings)
            self.width = self._tokens_per_block * body.width * len(self.taps) or body.width
            self.body = body.module.requires_grad_(False)
        return self.body

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        body = self.load()
        views = [images.flip(axes) if axes else images for axes in FLIPS[: self.settings.views]]
        features = [self._tokens(body, view) if self.taps else body(view).float() for view in views]
        return unit_length(torch.stack(features).mean(0))

    def _tokens(self, vit: Any, images: Tensor) -> Tensor:
        """Each tapped block after the final norm: its focused mean patch, or its class token and plain mean."""
        tapped = vit.forward_intermediates(
            images,
            indices=self.taps,
            return_prefix_tokens=True,
            norm=True,
            stop_early=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        if focus := self.settings.focus:
            across = torch.linspace(-0.5, 0.5, 2 * vit.patch_embed.grid_size[0] + 1, device=images.device)[
                1::2
            ]
            weights = (-(across[:, None] ** 2 + across**2) / (2 * focus**2)).flatten().softmax(0)
            return torch.cat([(patches.float() * weights[:, None]).sum(1) for patches, _ in tapped], dim=1)
        parts = [(prefix[:, 0].float(), patches.float().mean(1)) for patches, prefix in tapped]
        return torch.cat([token for pair in parts for token in pair], dim=1)


def _taps(body: Any, settings: ModelSettings) -> list[int]:
    """The tapped blocks in rising order; none for a body that is not a ViT with a class token."""
    asked = settings.feature_blocks
    if type(body).__name__ != "VisionTransformer" or body.cls_token is None or body.attn_pool is not None:
        if asked != (-1,):
            raise ModelError(f'"{settings.name}" is not a ViT with a class token. Set feature_blocks=[-1].')
        return []
    depth = len(body.blocks)
    taps = sorted({block % depth for block in asked if -depth <= block < depth})
    if not asked or len(taps) != len(asked):
        raise ModelError(
            f'feature_blocks is {list(asked)}. Name different blocks of "{settings.name}", '
            f"from {-depth} to {depth - 1}."
        )
    return taps


def _load_first(extractor: FeatureExtractor, *_: object) -> None:
    extractor.load()
