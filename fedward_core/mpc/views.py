"""How a PyTorch tensor, in any shape and order, maps onto a value of the graph.

Reshaping, transposing and slicing only change that map. Data moves when a layer needs another order.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fedward_core.mpc import graph
from fedward_core.mpc.graph import Value
from fedward_core.mpc.layers import Rearrange, Shape


class UnsupportedError(Exception):
    """A call that cannot run under encryption. The tracer adds the layer's name and the remedy."""


@dataclass(frozen=True, eq=False)
class View:
    """Stands in for a tensor that derives from the model's input."""

    value: Value
    places: Tensor
    """It has the tensor's shape, and holds the place of each entry in the flattened value."""

    @classmethod
    def of(cls, value: Value, shape: Sequence[int], axis: int) -> Self:
        """A tensor of `shape` whose `axis` is the value's channels."""
        others = list(shape)
        channels = others.pop(axis)
        if value.shape != _as_map([*others, channels]):
            raise UnsupportedError
        places = torch.arange(math.prod(shape), dtype=torch.int32, device="cpu")
        return cls(value, places.view(*others, channels).movedim(-1, axis))

    @property
    def shape(self) -> tuple[int, ...]:
        """The tensor's shape."""
        return tuple(self.places.shape)

    @property
    def channel_axis(self) -> int:
        """The axis along which the value's channels lie, or else the last."""
        first = self.places[(0,) * len(self.shape)]
        for axis, size in enumerate(self.shape):
            if size == self.value.shape[2] > 1:
                second = self.places[tuple(int(other == axis) for other in range(len(self.shape)))]
                if second - first == 1:
                    return axis
        return len(self.shape) - 1

    def moved(self, places: Tensor) -> View:
        """Another tensor on the same value."""
        return View(self.value, places)

    def along(self, axis: int) -> Value:
        """The tensor as a value whose channels are its `axis`."""
        places = self.places.movedim(axis, -1)
        shape = _as_map(places.shape)
        flat = places.reshape(-1).numpy()
        loops = _loops(flat)
        if shape == self.value.shape and loops in ([], [(len(flat), 1)]):
            return self.value
        return graph.apply(Rearrange(shape=shape, start=int(flat[0]), loops=tuple(loops)), self.value)


Operand = View | Tensor | float


def value_of(operand: Operand, shape: Sequence[int], axis: int) -> Value:
    """A view or a constant, repeated to `shape`, as a value whose channels are `axis`."""
    if isinstance(operand, View):
        return operand.moved(operand.places.expand(*shape)).along(axis)
    values = np.moveaxis(np.broadcast_to(numbers(operand), shape), axis, -1)
    return graph.constant(values.reshape(_as_map(values.shape)).copy())


def numbers(constant: object) -> np.ndarray:
    """A weight or other constant, as float32."""
    if isinstance(constant, View):
        raise UnsupportedError
    return torch.as_tensor(constant).detach().to("cpu", torch.float32).numpy()


def _as_map(shape: Sequence[int]) -> Shape:
    """The last axis is the channels, the one before it the width, and all others the height."""
    *rows, width, channels = (1, 1, *shape)
    return math.prod(rows), width, channels


def _loops(places: np.ndarray) -> list[tuple[int, int]]:
    """The count and stride of the nested loops that visit `places`, the outermost first."""
    loops: list[tuple[int, int]] = []
    while len(places) > 1:
        stride = int(places[1] - places[0])
        breaks = np.flatnonzero(np.diff(places) != stride) + 1
        count = int(breaks[0]) if len(breaks) else len(places)
        if stride < 0 or len(places) % count or (breaks % count).any():
            raise UnsupportedError
        loops.insert(0, (count, stride))
        places = places[::count]
    return loops
