"""What a member of a routed ensemble serves: its logits, and how near an image is to its hospital's own."""

import numpy as np
import torch
from torch import Tensor, nn

from fedward_core.models.classifier import Classifier


class WithNearness(nn.Module):
    """A centred head with one more output, 2 x·c − |c|², for features x and the hospital's private centre c.

    That is minus their squared distance, apart from |x|², which is the same for every member.
    """

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.classify = model.for_encryption()
        centre = self.classify.get_buffer("centre.centre")
        self.nearness = nn.utils.skip_init(nn.Linear, len(centre), 1).requires_grad_(False)
        self.nearness.load_state_dict({"weight": 2 * centre[None], "bias": -(centre @ centre)[None]})
        self.eval()

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.classify(features), self.nearness(features)], 1)

    @torch.no_grad()
    def nearness_of(self, features: Tensor) -> np.ndarray:
        return self.nearness(features)[:, 0].numpy()
