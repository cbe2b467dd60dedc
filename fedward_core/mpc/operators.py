"""The PyTorch functions that can run under encryption. Each takes the call's result, then its arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fedward_core.mpc import graph
from fedward_core.mpc.graph import Node
from fedward_core.mpc.program import Weights
from fedward_core.mpc.structure import Max, Mean, Product, channels_last

Sizes = int | Sequence[int]


@dataclass(frozen=True)
class Traced:
    """Stands in for an argument that derives from the model's input."""

    node: Node
    tensor: Tensor


class UnsupportedError(Exception):
    """The tracer adds the layer's name and the remedy."""


def _conv2d(
    result: Tensor,
    x: Traced,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Node:
    kernel = np.moveaxis(_constant(weight), 1, -1)
    if isinstance(padding, str):
        reach = np.multiply(_pair(dilation), np.subtract(kernel.shape[1:3], 1))
        padding = (reach // 2).tolist() if padding == "same" else 0
    layer = Product(
        channels=len(kernel),
        kernel=kernel.shape[1:3],
        stride=_pair(stride),
        padding=_pair(padding),
        dilation=_pair(dilation),
        groups=groups,
    )
    return x.node.then(layer, Weights(kernel, _per_channel(bias, result, default=0)))


def _linear(result: Tensor, x: Traced, weight: Tensor, bias: Tensor | None = None) -> Node:
    if result.ndim != 2:
        raise UnsupportedError
    return graph.linear(x.node, _constant(weight), _per_channel(bias, result, default=0))


def _batch_norm(
    result: Tensor,
    x: Traced,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Node:
    if training:
        raise UnsupportedError
    factor = _per_channel(weight, result, default=1) / np.sqrt(_constant(running_var) + eps)
    return graph.affine(
        x.node, factor, _per_channel(bias, result, default=0) - factor * _constant(running_mean)
    )


def _max_pool(
    result: Tensor,
    x: Traced,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Node:
    axes = zip(_pair(kernel_size), _pair(stride or kernel_size), _pair(padding), _pair(dilation), strict=True)
    return _pool(x, Max, [nn.MaxPool1d(*axis, ceil_mode=ceil_mode) for axis in axes])


def _average_pool(
    result: Tensor,
    x: Traced,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Node:
    if divisor_override:
        raise UnsupportedError
    axes = zip(_pair(kernel_size), _pair(stride or kernel_size), _pair(padding), strict=True)
    return _pool(x, Mean, [nn.AvgPool1d(*axis, ceil_mode, count_include_pad) for axis in axes])


def _adaptive_pool(kind: type[Max | Mean], result: Tensor, x: Traced, *_: object, **__: object) -> Node:
    sizes = channels_last(result.shape[1:])[:2]
    return _pool(x, kind, [nn.AdaptiveAvgPool1d(size) for size in sizes])


def _mean(result: Tensor, x: Traced, dim: Sizes, keepdim: bool = False) -> Node:
    if x.tensor.ndim != 4 or {axis % 4 for axis in _pair(dim)} != {2, 3}:
        raise UnsupportedError
    return _adaptive_pool(Mean, result, x)


def _pool(x: Traced, kind: type[Max | Mean], poolers: Sequence[nn.Module]) -> Node:
    """PyTorch itself says what each window covers, by pooling one impulse at each position."""
    node = x.node
    for axis, pooler in zip((0, 1), poolers, strict=True):
        responses = pooler(torch.eye(node.shape[axis])).T.numpy()
        layer = {"axis": axis, "windows": [np.flatnonzero(row).tolist() for row in responses]}
        if kind is Mean:
            layer["divisors"] = [round(1 / row.max()) for row in responses]
        node = graph.pool(node, kind.model_validate(layer))
    return node


def _add(result: Tensor, x: Traced | Tensor, other: Traced | Tensor | float) -> Node:
    if isinstance(x, Traced) and isinstance(other, Traced):
        if x.tensor.shape != other.tensor.shape:
            raise UnsupportedError
        return graph.add(x.node, other.node)
    return _affine(result, x, shift=other) if isinstance(x, Traced) else _affine(result, other, shift=x)


def _multiply(result: Tensor, x: Traced | Tensor, other: Traced | Tensor | float) -> Node:
    return _affine(result, x, factor=other) if isinstance(x, Traced) else _affine(result, other, factor=x)


def _affine(result: Tensor, x: object, *, factor: object = 1.0, shift: object = 0.0) -> Node:
    """Arithmetic with constants that vary at most by channel."""
    one_pixel = (1, result.shape[1], 1, 1)[: result.ndim]
    try:
        factors, shifts = (np.broadcast_to(_constant(value), one_pixel).ravel() for value in (factor, shift))
    except ValueError:
        raise UnsupportedError from None
    if not isinstance(x, Traced):
        raise UnsupportedError
    return graph.affine(x.node, factors, shifts)


def _dropout(result: Tensor, x: Traced, p: float = 0.5, training: bool = True, inplace: bool = False) -> Node:
    if training and p:
        raise UnsupportedError
    return x.node


def _reshape(result: Tensor, x: Traced, *_: object, **__: object) -> Node:
    if len(result) != 1 or result.ndim not in (2, 4):
        raise UnsupportedError
    return graph.reshape(x.node, channels_last(result.shape[1:]))


def _constant(value: object) -> np.ndarray:
    if isinstance(value, Traced):
        raise UnsupportedError
    return torch.as_tensor(value).detach().to("cpu", torch.float32).numpy()


def _per_channel(value: Tensor | None, result: Tensor, *, default: float) -> np.ndarray:
    return np.full(result.shape[1], default, np.float32) if value is None else _constant(value)


def _pair(sizes: Sizes) -> tuple[int, int]:
    return (sizes, sizes) if isinstance(sizes, int) else (sizes[0], sizes[-1])


OPERATORS: dict[str, Callable[..., Node]] = {
    "conv2d": _conv2d,
    "linear": _linear,
    "batch_norm": _batch_norm,
    "relu": lambda result, x, inplace=False: graph.relu(x.node),
    "max_pool2d": _max_pool,
    "avg_pool2d": _average_pool,
    "adaptive_avg_pool2d": partial(_adaptive_pool, Mean),
    "adaptive_max_pool2d": partial(_adaptive_pool, Max),
    "mean": _mean,
    "add": _add,
    "mul": _multiply,
    "sub": lambda result, x, other: _affine(result, x, shift=-_constant(other)),
    "div": lambda result, x, other: _affine(result, x, factor=1 / _constant(other)),
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d"), _dropout),
    **dict.fromkeys(("flatten", "unflatten", "view", "reshape", "contiguous", "clone"), _reshape),
}
"""By the function's name, less the underscores that mark its in-place and operator forms."""
