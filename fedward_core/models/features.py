"""The frozen, public backbone whose features a head is trained on."""

import copy
import hashlib
import json
import math
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from fedward_core.errors import ModelError
from fedward_core.inputs import input_for
from fedward_core.models.bodies import Body, load_body
from fedward_core.models.outline import Outline, stamp_of
from fedward_core.models.pooling import FLIPS, Pooling, is_plain_vit, read_blocks
from fedward_core.settings import ModelSettings

RECIPE = 2
"""Raise it whenever an image's features would change, so that no cache serves the old ones."""

USUAL_FOCUS = 0.16


class FeatureExtractor(nn.Module):
    """Normalised images in, features of unit length out. The body is loaded when first needed."""

    body: nn.Module | None

    def __init__(self, settings: ModelSettings, seed: int, weights_folder: Path | None) -> None:
        super().__init__()
        self.settings = settings
        self.name = settings.name
        self._seed = seed
        self._weights_folder = weights_folder
        self.body = None
        outline = Outline.recall(settings, weights_folder)
        if outline is None:
            loaded = load_body(settings, seed, weights_folder)
            self.body = loaded.module.requires_grad_(False)
            outline = _study(loaded, settings)
            outline.remember(settings)
        self.outline = outline
        self.mean, self.std = outline.mean, outline.std
        self.width = outline.width
        self.pooling = _pooling(settings, outline.taps, outline.parts)
        self.register_state_dict_pre_hook(_load_first)
        self.register_load_state_dict_pre_hook(_load_first)
        self.eval()

    @property
    def identity(self) -> str:
        """A digest of the weights and the preprocessing: equal for extractors that agree."""
        settings, pin = self.settings, self.outline.pin
        network = [settings.name, self.outline.weights, pin and pin.config]
        recipe = [RECIPE, network, input_for(settings).recipe, self.pooling, self.mean, self.std]
        return hashlib.sha256(json.dumps(recipe).encode()).hexdigest()

    def load(self) -> nn.Module:
        """The body, with the very weights that `identity` names."""
        if self.body is None:
            pinned = self.settings.model_copy(update={"pin": self.outline.pin})
            self.body = load_body(pinned, self._seed, self._weights_folder).module.requires_grad_(False)
        return self.body

    def working_copy(self) -> Self:
        """A loaded copy, to convert and move freely. This extractor stays as light as it was."""
        working = copy.deepcopy(self)
        working.load()
        return working

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        return self.pooling.features(self.load(), images)

    @torch.no_grad()
    def patch_features(self, images: Tensor) -> Tensor | None:
        """Each patch's share of the features: images x rows x columns x width, for heat maps.

        The sum over the grid is the features before they are scaled to unit length. A class token's share is
        spread evenly. None if the features are the body's own output, which has no grid.
        """
        pooling, views = self.pooling, []
        if not pooling.parts:
            return None
        for axes in FLIPS[: pooling.views]:
            blocks = read_blocks(self.load(), images.flip(axes), pooling.taps)
            side = math.isqrt(max(block.patches.shape[1] for block in blocks))
            grids = []
            for block in blocks:
                for part in pooling.parts:
                    shares = block.patches * pooling.patch_weights(block, part)[:, None]
                    if part == "class" and block.summary is not None:
                        shares = torch.zeros_like(shares)
                    grids.append(_on_grid(shares, side, total=pooling.pool(block, part)))
            views.append(torch.cat(grids, 1).flip(axes))
        return torch.stack(views).mean(0).movedim(1, -1)


def _on_grid(shares: Tensor, side: int, *, total: Tensor) -> Tensor:
    """Images x patches x width as images x width x side x side, summing to `total`."""
    own = math.isqrt(shares.shape[1])
    grid = nn.functional.interpolate(shares.mT.unflatten(2, (own, own)), (side, side)) * (own / side) ** 2
    return grid + (total - grid.sum((2, 3)))[:, :, None, None] / side**2


@torch.no_grad()
def _study(body: Body, settings: ModelSettings) -> Outline:
    """Choose the blocks, and try them on generated images."""
    side, parts = settings.image_size, _parts(body.module, settings)
    images = torch.randn(3, 3, side, side, generator=torch.Generator().manual_seed(0))
    try:
        depth = len(read_blocks(body.module, images[:1], None)) if parts else 0
    except (RuntimeError, AssertionError, ValueError, TypeError, AttributeError) as error:
        raise ModelError(
            f'"{settings.name}" shows no grid of patches to pool ({error}). To use its own output, set '
            "pooling=[] and focus=null."
        ) from None
    taps = _taps(settings, depth)
    pooling = _pooling(settings, taps, parts)._replace(views=1)
    first, second = (pooling.features(body.module, images[pair])[0] for pair in ([0, 1], [0, 2]))
    if not first.isfinite().all():
        raise ModelError(f'"{settings.name}" gives features that are not finite. Check its weights.')
    if not first.equal(second):
        raise ModelError(
            f'The features of "{settings.name}" are random, or depend on the other images in a batch. '
            "Choose another model."
        )
    published = body.pin.sha256 if body.pin and body.file else None
    return Outline(
        mean=body.mean,
        std=body.std,
        width=len(first),
        taps=taps,
        parts=parts,
        pin=body.pin,
        weights=settings.weights_sha256 or published or _digest(body.module),
        file=str(body.file) if body.file else None,
        stamp=stamp_of(body.file),
    )


def _pooling(settings: ModelSettings, taps: tuple[int, ...], parts: tuple[str, ...]) -> Pooling:
    return Pooling(list(taps), list(parts), settings.focus or USUAL_FOCUS, settings.views)


def _parts(body: nn.Module, settings: ModelSettings) -> tuple[str, ...]:
    """Without `pooling`, as in the plans of fedward 0.1, only a plain ViT's blocks are pooled."""
    if settings.pooling or not is_plain_vit(body):
        return settings.pooling
    return ("focus",) if settings.focus else ("class", "mean")


def _taps(settings: ModelSettings, depth: int) -> tuple[int, ...]:
    """The tapped blocks, in rising order."""
    asked = settings.feature_blocks
    if not depth:
        if asked not in (None, (-1,)):
            raise ModelError(
                f'"{settings.name}" gives only its last output. Set feature_blocks=[-1], or pooling=[mean].'
            )
        return ()
    if asked is None:
        return _usual_taps(settings.name, depth)
    taps = sorted({block % depth for block in asked if -depth <= block < depth})
    if not asked or len(taps) != len(asked):
        raise ModelError(
            f'feature_blocks is {list(asked)}. Name different blocks of "{settings.name}", '
            f"from {-depth} to {depth - 1}."
        )
    return tuple(taps)


def _usual_taps(name: str, depth: int) -> tuple[int, ...]:
    if depth < 8:  # The stages of a convolutional body.
        return tuple(range(depth))[-2:]
    # The last blocks of a ViT that was trained on ImageNet's labels add nothing for medical images. Those of a
    # model from the field itself may be what counts.
    twelfths = (5, 8) if "augreg" in name else (6, 12)
    return tuple(depth * share // 12 - 1 for share in twelfths)


def _digest(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for values in module.state_dict().values():
        digest.update(values.contiguous().numpy().data)
    return digest.hexdigest()


def _load_first(extractor: FeatureExtractor, *_: object) -> None:
    extractor.load()
