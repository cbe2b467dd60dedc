"""The PyTorch functions that work entry by entry: activations and arithmetic. They take PyTorch's arguments."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from fedward_core.mpc import graph
from fedward_core.mpc.graph import Value
from fedward_core.mpc.layers import Add, AnyLayer, Clip, HardSigmoid, Multiply, Sigmoid, SmoothRelu
from fedward_core.mpc.views import Operand, UnsupportedError, View, numbers, value_of


def add(x: Operand, other: Operand) -> View:
    """The sum of two views, or of a view and a constant."""
    return _combine(Add(), x, other)


def multiply(x: Operand, other: Operand) -> View:
    """The product of two views, or of a view and a constant."""
    return _combine(Multiply(), x, other)


def _combine(layer: Add | Multiply, *operands: Operand) -> View:
    shapes = [operand.shape if isinstance(operand, View) else numbers(operand).shape for operand in operands]
    shape = tuple(np.broadcast_shapes(*shapes))
    shapes = [(1,) * (len(shape) - len(own)) + own for own in shapes]
    views = [operand for operand in operands if isinstance(operand, View)]
    whole = [view for view in views if view.shape == shape]
    axis = whole[-1].channel_axis if whole else len(shape) - 1
    if len(views) == len(whole) == 1:
        place = int(operands[0] is whole[0])
        varying = [dimension for dimension, size in enumerate(shapes[place]) if size > 1]
        if len(varying) <= 1:
            return _per_channel(layer, whole[0], operands[place], varying[0] if varying else axis)
    # A product can repeat a factor by itself, where no two axes of the tensor become one of the value.
    if isinstance(layer, Add) or len(shape) > 4 or shape[0] > 1:
        shapes = [shape, shape]
    sources = (value_of(operand, own, axis) for operand, own in zip(operands, shapes, strict=True))
    return View.of(graph.apply(layer, *sources), shape, axis)


def _per_channel(layer: Add | Multiply, x: View, constant: Operand, axis: int) -> View:
    values = np.broadcast_to(numbers(constant).ravel(), x.shape[axis])
    change = {"shift" if isinstance(layer, Add) else "factor": values}
    return View.of(graph.affine(x.along(axis), **change), x.shape, axis)


def _negative(x: Operand) -> Operand:
    return multiply(x, -1.0) if isinstance(x, View) else -x


def _divide(x: View, other: Operand) -> View:
    return multiply(x, torch.as_tensor(1 / numbers(other)))


def _power(x: View, exponent: float = 2) -> View:
    if exponent != 2:
        raise UnsupportedError
    return multiply(x, x)


def _each(function: Callable[[Value], Value], x: View) -> View:
    """Apply a function of single entries: to the value under the view, unless the view is only part of it."""
    if x.places.numel() >= math.prod(x.value.shape):
        return View(function(x.value), x.places)
    return View.of(function(x.along(x.channel_axis)), x.shape, x.channel_axis)


def _activate(layer: AnyLayer, x: View) -> View:
    return _each(partial(graph.apply, layer), x)


def _clamp(x: View, min: float | None = None, max: float | None = None) -> View:
    if not isinstance(min, int | float) or not isinstance(max, int | float | None):
        raise UnsupportedError
    if max is None and min == 0:
        return _each(graph.relu, x)
    if max is None or not -4096 <= min <= max <= 4096:
        raise UnsupportedError
    return _activate(Clip(low=min, high=max), x)


def _gelu(x: View, approximate: str = "none") -> View:
    return _activate(SmoothRelu(kind="gelu_tanh" if approximate == "tanh" else "gelu"), x)


FUNCTIONS: dict[str, Callable[..., View]] = {
    "relu": partial(_each, graph.relu),
    "relu6": lambda x: _clamp(x, 0, 6),
    "hardtanh": lambda x, min_val=-1, max_val=1: _clamp(x, min_val, max_val),
    **dict.fromkeys(("clamp", "clip"), _clamp),
    "gelu": _gelu,
    "silu": partial(_activate, SmoothRelu(kind="silu")),
    "sigmoid": partial(_activate, Sigmoid()),
    "tanh": lambda x: add(multiply(_activate(Sigmoid(), multiply(x, 2.0)), 2.0), -1.0),
    "hardsigmoid": partial(_activate, HardSigmoid()),
    "hardswish": lambda x: multiply(x, _activate(HardSigmoid(), x)),
    "add": add,
    "sub": lambda x, other: add(x, _negative(other)),
    "rsub": lambda x, other: add(_negative(x), other),
    "neg": lambda x: multiply(x, -1.0),
    "mul": multiply,
    "div": _divide,
    **dict.fromkeys(("pow", "square"), _power),
}
"""By the function's name."""
