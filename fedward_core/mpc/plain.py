"""A traced model in floating point: for calibration at its owner, and for the first layers that an asker runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedward_core.mpc import layers
from fedward_core.mpc.evaluation import evaluate, weighted_sums, window_entries
from fedward_core.mpc.program import LayerWeights, check_inputs, clamp
from fedward_core.mpc.structure import Circuit, Structure

_SMOOTH_RELUS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


@dataclass(frozen=True, eq=False)
class PublicFront:
    """A model's first layers, if their weights are public. The asker runs them in the clear."""

    circuit: Circuit
    weights: Mapping[int, LayerWeights]

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        """From a batch of normalised images to what `infer` takes for the rest of the model."""
        check_inputs(batch)
        apply = partial(apply_plain, self.weights)
        outputs = [evaluate(self.circuit, apply, part) for part in split(self.circuit, clamp(batch))]
        return np.moveaxis(np.concatenate(outputs or [np.empty((0, *self.circuit.shapes[-1]))]), -1, 1)


@dataclass(frozen=True, eq=False)
class TracedModel:
    """A model's layers and weights. It cannot be served before it is calibrated."""

    structure: Structure
    weights: Mapping[int, LayerWeights]
    families: Sequence[int]
    """For each value, a number that it has in common with the values that share its scale."""
    public_scales: Mapping[int, float]
    """By that number."""
    front: PublicFront | None
    """What runs before the structure, at the asker."""


def split(circuit: Circuit, inputs: np.ndarray) -> list[np.ndarray]:
    """Batches that the circuit can take at once."""
    return np.split(inputs.astype(np.float32), np.cumsum(circuit.batch_sizes(len(inputs)), dtype=int))[:-1]


def apply_plain(
    weights: Mapping[int, LayerWeights], index: int, layer: layers.AnyLayer, *sources: np.ndarray
) -> np.ndarray:
    """The output of the layer at step `index`."""
    match layer:
        case layers.Constant():
            return weights[index].bias
        case layers.Max():
            return window_entries(layer, *sources).max(0)
        case layers.Mean():
            return weighted_sums(layer, sources[0], 1 / np.array(layer.divisors, np.float32))
    x, *others = map(torch.from_numpy, sources)
    match layer:
        case layers.Product():
            y = _convolve(layer, x, weights[index])
        case layers.Relu():
            y = x.relu()
        case layers.Clip():
            y = x.clamp(layer.low, layer.high)
        case layers.SmoothRelu():
            y = _SMOOTH_RELUS[layer.kind](x)
        case layers.Sigmoid():
            y = x.sigmoid()
        case layers.HardSigmoid():
            y = functional.hardsigmoid(x)
        case layers.Softmax():
            y = x.softmax(-1)
        case layers.UnitLength():
            x = x - x.mean(-1, keepdim=True) if layer.centred else x
            y = x * (x.square().sum(-1, keepdim=True) + weights[index].bias.item()).rsqrt()
        case layers.Add():
            y = x + others[0]
        case layers.Multiply():
            y = x * others[0]
        case layers.MatMul():
            y = (x * layer.factor) @ others[0].mT
        case _:
            raise TypeError(layer)
    return y.numpy()


def _convolve(layer: layers.Product, x: Tensor, weights: LayerWeights) -> Tensor:
    kernel = torch.from_numpy(weights.kernel)
    bias = torch.from_numpy(weights.bias).float()
    if layer.is_pointwise and layer.is_depthwise(x.shape[-1]):
        return torch.addcmul(bias, x, kernel.flatten())
    if layer.is_pointwise and layer.groups == 1:
        return functional.linear(x, kernel.flatten(1), bias)
    geometry = (layer.stride, layer.padding, layer.dilation, layer.groups)
    return functional.conv2d(x.movedim(-1, 1), kernel.movedim(-1, 1), bias, *geometry).movedim(1, -1)
