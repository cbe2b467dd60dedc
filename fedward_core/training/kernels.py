"""Faster linear layers for a frozen backbone on an x86 processor, through oneDNN.

On an AMD EPYC, ViT-S's widest layer took 2.2 ms an image by PyTorch's default, 1.0 ms packed, and 0.25 ms in int8.
"""

from functools import cached_property

import torch
from torch import Tensor, nn

from fedward_core import torch_internals as internals

_USUAL_ROWS = 1024
_NARROWEST = 64
"""Narrower layers gain nothing."""


class PackedLinear(nn.Module):
    """The same product as the layer's, with the weight laid out for the processor once."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    @cached_property
    def _packed(self) -> Tensor:
        return internals.pack_floats(self.weight, _USUAL_ROWS)

    def forward(self, inputs: Tensor) -> Tensor:
        return internals.float_product(inputs, self._packed, self.bias)


class IntegerLinear(PackedLinear):
    """The product in 8-bit integers. Each token has its own scale, so no image affects another's."""

    @cached_property
    def _rounded(self) -> tuple[Tensor, Tensor, Tensor]:
        """The weight as packed integers, each output's scale, and each output's answer to an input of ones."""
        scales = self.weight.abs().amax(1).clamp(min=1e-20) / 127
        integers = (self.weight / scales[:, None]).round()
        return internals.pack_integers(integers.to(torch.int8), _USUAL_ROWS), scales, integers.sum(1) * scales

    def forward(self, inputs: Tensor) -> Tensor:
        packed, scales, of_ones = self._rounded
        tokens = inputs.reshape(-1, inputs.shape[-1])
        lowest = tokens.amin(1, keepdim=True)
        step = (tokens.amax(1, keepdim=True) - lowest).clamp_(min=1e-20) / internals.largest_exact_input()
        # The half makes the conversion round. Through int16, it is several times faster than straight to uint8.
        levels = (tokens - (lowest - step / 2)).mul_(1 / step).to(torch.int16).to(torch.uint8)
        outputs = internals.integer_product(levels, packed, scales).mul_(step).addcmul_(lowest, of_ones)
        if self.bias is not None:
            outputs += self.bias
        return outputs.view(*inputs.shape[:-1], -1)


def speed_up(body: nn.Module, *, int8: bool) -> None:
    """Replace the body's linear layers, in place. It can then no longer be trained, moved or copied."""
    for name, layer in list(body.named_modules()):
        if type(layer) is nn.Linear and min(layer.in_features, layer.out_features) >= _NARROWEST:
            body.set_submodule(name, (IntegerLinear if int8 else PackedLinear)(layer))
