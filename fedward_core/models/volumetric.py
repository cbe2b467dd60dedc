"""A small 3D network. It takes a cube's slices as channels, so the rest of fedward sees a stack of 2D maps."""

import torch
from torch import Tensor, nn


class FoldedConv3d(nn.Conv3d):
    """A 3D convolution that halves each side. Its maps have channels x slices folded into one axis."""

    def __init__(self, inner: int, outer: int, slices: int) -> None:
        super().__init__(inner, outer, 3, stride=2, padding=1)
        self.slices = slices

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.unflatten(1, (self.in_channels, self.slices))).flatten(1, 2)

    @torch.no_grad()
    def as_2d(self) -> nn.Conv2d:
        """The 2D convolution that gives the same result, with each filter repeated for each slice that it makes."""
        made = (self.slices + 1) // 2
        weight = self.weight.new_zeros(self.out_channels, made, self.in_channels, self.slices + 2, 3, 3)
        for place in range(made):
            weight[:, place, :, 2 * place : 2 * place + 3] = self.weight
        weight = weight[:, :, :, 1:-1].reshape(self.out_channels * made, -1, 3, 3)
        flat = nn.Conv2d(weight.shape[1], len(weight), 3, stride=2, padding=1, device="meta")
        bias = self.get_parameter("bias").repeat_interleave(made)
        flat.load_state_dict({"weight": weight.contiguous(), "bias": bias}, assign=True)
        return flat


def net3d(image_size: int) -> nn.Module:
    """Three convolutions, then the mean of each slice's map."""
    layers: list[nn.Module] = []
    side = image_size
    for inner, outer in ((1, 8), (8, 16), (16, 32)):
        layers.append(nn.Sequential(FoldedConv3d(inner, outer, side), nn.ReLU()))
        side = (side + 1) // 2
    return nn.Sequential(
        *layers, nn.Sequential(nn.AvgPool2d(side), nn.Flatten(), nn.Linear(32 * side, 64), nn.ReLU())
    )


def flatten_convolutions(module: nn.Module) -> None:
    """Replace each 3D convolution by its 2D form, in place. Encrypted inference and exports know only those."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, FoldedConv3d):
            module.set_submodule(name, layer.as_2d())
