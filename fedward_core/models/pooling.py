"""From images to frozen features, by pooling what a body's blocks give. An export holds a copy of this code."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

FLIPS = ((), (3,), (2,), (2, 3))
"""The axes that each view flips."""


class Tokens(NamedTuple):
    """One block's output, normalised, in float32."""

    patches: Tensor
    """Images x patches x width. The patches are a square grid, row by row."""
    summary: Tensor | None
    """The class token, if the body has one."""


class Pooling(NamedTuple):
    """How features are made of a body's blocks. Without `parts`, they are the body's own output."""

    taps: list[int]
    parts: list[str]
    focus: float
    views: int

    def features(self, body: nn.Module, images: Tensor) -> Tensor:
        """One row of unit length for each image."""
        rows = []
        for axes in FLIPS[: self.views]:
            view = images.flip(axes) if axes else images
            if self.parts:
                blocks = read_blocks(body, view, self.taps)
                rows.append(torch.cat([self.pool(block, part) for block in blocks for part in self.parts], 1))
            else:
                rows.append(body(view).float())
        return nn.functional.normalize(torch.stack(rows).mean(0), dim=1)

    def pool(self, block: Tokens, part: str) -> Tensor:
        """A block's class token, or a weighted mean of its patches. Without a class token, their plain mean."""
        if part == "class" and block.summary is not None:
            return block.summary
        return self.patch_weights(block, part) @ block.patches

    def patch_weights(self, block: Tokens, part: str) -> Tensor:
        """They sum to 1. `focus` has a Gaussian at the image's middle, and the others weigh all patches alike."""
        side = math.isqrt(int(block.patches.shape[1]))
        across = torch.linspace(-0.5, 0.5, 2 * side + 1, device=block.patches.device)[1::2]
        width = self.focus if part == "focus" else math.inf
        return (-(across[:, None] ** 2 + across**2) / (2 * width**2)).flatten().softmax(0)


def is_plain_vit(body: Any) -> bool:
    """Whether it is timm's usual Vision Transformer, with a class token."""
    return (
        type(body).__name__ == "VisionTransformer" and body.cls_token is not None and body.attn_pool is None
    )


def read_blocks(body: Any, images: Tensor, taps: list[int] | None) -> list[Tokens]:
    """The blocks numbered `taps`, or all. A body that does not show its blocks has one: its last map."""
    options = {"indices": taps, "stop_early": True, "intermediates_only": True}
    if is_plain_vit(body):
        pairs = body.forward_intermediates(
            images, return_prefix_tokens=True, norm=True, output_fmt="NLC", **options
        )
        return [Tokens(patches.float(), prefix[:, 0].float()) for patches, prefix in pairs]
    if hasattr(body, "block_outputs"):
        outputs = body.block_outputs(images, taps)
    elif hasattr(body, "forward_intermediates"):
        outputs = body.forward_intermediates(images, **options)
    else:
        outputs = [_last_map(body, images)]
    return [_tokens(output) for output in outputs]


def _last_map(body: Any, images: Tensor) -> Tensor:
    if not isinstance(body, nn.Sequential):
        maps = (body.forward_features if hasattr(body, "forward_features") else body.features)(images)
        return maps.movedim(-1, 1) if getattr(body, "output_fmt", None) == "NHWC" else maps
    for layer in body:
        if (output := layer(images)).dim() < 4:
            break
        images = output
    return images


def _tokens(output: Tensor) -> Tokens:
    """From a map, channels first, or from a sequence that ends in the patches."""
    if output.dim() == 4 and output.shape[2] != output.shape[3]:
        raise ValueError("its maps are not square")
    tokens = (output.flatten(2).mT if output.dim() == 4 else output).float()
    # Blocks differ in scale by orders of magnitude, and would otherwise drown each other.
    tokens = nn.functional.layer_norm(tokens, tokens.shape[-1:])
    others = int(tokens.shape[1]) - math.isqrt(int(tokens.shape[1])) ** 2
    return Tokens(tokens[:, others:], tokens[:, 0] if others else None)
