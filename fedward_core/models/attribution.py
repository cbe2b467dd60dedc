"""Which parts of an image speak for a class, according to a model."""

import torch
from torch import Tensor, nn

from fedward_core.models.classifier import Classifier

_COVERS = 7
"""Without patch features, the image is covered square by square, this many to a side."""


def evidence(model: Classifier, image: Tensor, index: int) -> Tensor:
    """Rows x columns: how much each part of one normalised image raises the class's log-odds.

    It costs one pass if the model is a head on patch features, and 50 otherwise.
    """
    with torch.no_grad():
        patches = model.backbone.patch_features(image[None]) if model.backbone else None
    return _by_covering(model, image, index) if patches is None else _by_patches(model, patches[0], index)


def _by_patches(model: Classifier, patches: Tensor, index: int) -> Tensor:
    """The features are the sum of the patches' shares, so each share's effect can be read off."""
    with torch.enable_grad():
        features = patches.sum((0, 1))[None].requires_grad_()
        log_odds = _log_odds(model, model.private(nn.functional.normalize(features)), index)
        (slope,) = torch.autograd.grad(log_odds.sum(), features)
    return patches @ slope[0]


@torch.no_grad()
def _by_covering(model: Classifier, image: Tensor, index: int) -> Tensor:
    """How far the log-odds fall when a square is painted in the image's mean colour (Zeiler and Fergus, 2014)."""
    place = torch.arange(image.shape[-1]) * _COVERS // image.shape[-1]
    square = place[:, None] * _COVERS + place
    covers = square == torch.arange(-1, _COVERS**2)[:, None, None, None]  # The first covers nothing.
    colour = image.mean((1, 2), keepdim=True)
    logits = torch.cat([model(torch.where(some, colour, image)) for some in covers.split(10)])
    log_odds = _log_odds(model, logits, index)
    return (log_odds[0] - log_odds[1:]).view(_COVERS, _COVERS)


def _log_odds(model: Classifier, logits: Tensor, index: int) -> Tensor:
    return model.task.tensor_probabilities(logits.double())[:, index].logit(eps=1e-15)
