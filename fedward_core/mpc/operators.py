"""The PyTorch functions that can run under encryption. Each takes the call's result, then its arguments."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fedward_core.mpc import elementwise, graph
from fedward_core.mpc.layers import Concat, MatMul, Max, Mean, Product, Softmax, UnitLength
from fedward_core.mpc.program import LayerWeights
from fedward_core.mpc.views import Operand, UnsupportedError, View, numbers, value_of

Sizes = int | Sequence[int]


def _conv2d(
    result: Tensor,
    x: View,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> View:
    kernel = np.moveaxis(numbers(weight), 1, -1)
    if isinstance(padding, str):
        extent = np.multiply(_pair(dilation), np.subtract(kernel.shape[1:3], 1))
        padding = (extent // 2).tolist() if padding == "same" else 0
    layer = Product(
        channels=len(kernel),
        kernel=kernel.shape[1:3],
        stride=_pair(stride),
        padding=_pair(padding),
        dilation=_pair(dilation),
        groups=groups,
    )
    return View.of(graph.product(_image(x), layer, kernel, _or_else(bias, 0, len(kernel))), result.shape, 1)


def _linear(result: Tensor, x: View, weight: Tensor, bias: Tensor | None = None) -> View:
    matrix = numbers(weight)
    shifts = _or_else(bias, 0, len(matrix))
    if _flattens_a_map(x):
        kernel = matrix.take(x.places.ravel().argsort().numpy(), axis=1).reshape(-1, *x.value.shape)
        return View.of(graph.linear(x.value, kernel, shifts), result.shape, -1)
    value = graph.product(x.along(-1), Product(channels=len(matrix)), matrix[:, None, None], shifts)
    return View.of(value, result.shape, -1)


def _flattens_a_map(x: View) -> bool:
    """Whether `x` is one vector that has each entry of a map once."""
    size = math.prod(x.value.shape)
    return x.value.shape[2] < size == x.shape[-1] == x.places.numel() and len(x.places.unique()) == size


def _matmul(result: Tensor, x: View, other: View | Tensor) -> View:
    if isinstance(other, View):
        return _dot_products(x, other.moved(other.places.mT))
    if other.ndim != 2:
        raise UnsupportedError
    return _linear(result, x, other.T)


def _dot_products(x: View, other: View, factor: float = 1.0) -> View:
    """`factor * x @ other.mT`."""
    if min(len(x.shape), len(other.shape)) < 2:
        raise UnsupportedError
    groups = np.broadcast_shapes(x.shape[:-2], other.shape[:-2])
    first, second = (value_of(view, (*groups, *view.shape[-2:]), -1) for view in (x, other))
    layer = MatMul(factor=factor, averages=isinstance(first.layer, Softmax) and factor == 1)
    return View.of(graph.apply(layer, first, second), (*groups, x.shape[-2], other.shape[-2]), -1)


def _softmax(result: Tensor, x: View, dim: int, *_: object, **__: object) -> View:
    return View.of(graph.apply(Softmax(), x.along(dim)), x.shape, dim)


def _attention(
    result: Tensor,
    query: View,
    key: View,
    value: View,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> View:
    if dropout_p or is_causal:
        raise UnsupportedError
    scores = _dot_products(query, key, query.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool or not attn_mask.isfinite().all():
            raise UnsupportedError
        scores = elementwise.add(scores, attn_mask)
    return _matmul(result, _softmax(result, scores, -1), value)


def _batch_norm(
    result: Tensor,
    x: View,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> View:
    if training:
        raise UnsupportedError
    factor = _or_else(weight, 1, x.shape[1]) / np.sqrt(numbers(running_var) + eps)
    shift = _or_else(bias, 0, x.shape[1]) - factor * numbers(running_mean)
    return View.of(graph.affine(x.along(1), factor, shift), x.shape, 1)


def _layer_norm(
    result: Tensor,
    x: View,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    centred: bool = True,
) -> View:
    rows = x.moved(x.places.flatten(-len(normalized_shape)))
    return _standardise(rows, x.shape, weight, bias, eps, centred=centred)


def _rms_norm(
    result: Tensor,
    x: View,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> View:
    eps = torch.finfo(result.dtype).eps if eps is None else eps
    return _layer_norm(result, x, normalized_shape, weight, None, eps, centred=False)


def _group_norm(
    result: Tensor,
    x: View,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> View:
    per_channel = (-1, *[1] * (len(x.shape) - 2))
    weight, bias = (None if values is None else values.view(per_channel) for values in (weight, bias))
    rows = x.moved(x.places.reshape(x.shape[0], num_groups, -1))
    return _standardise(rows, x.shape, weight, bias, eps, centred=True)


def _standardise(
    rows: View, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float, *, centred: bool
) -> View:
    """Give each row a mean square of 1, reshape to `shape`, and then scale and shift."""
    length = rows.shape[-1]
    unit = _unit_length(rows, -1, length * eps, centred=centred)
    y = elementwise.multiply(
        unit.moved(unit.places.reshape(shape)), math.sqrt(length) * (1 if weight is None else weight)
    )
    return y if bias is None else elementwise.add(y, bias)


def _normalize(
    result: Tensor, x: View, p: float = 2, dim: int = 1, eps: float = 1e-12, out: None = None
) -> View:
    if p != 2:
        raise UnsupportedError
    return _unit_length(x, dim, eps**2, centred=False)


def _unit_length(x: View, axis: int, epsilon: float, *, centred: bool) -> View:
    weights = LayerWeights.of_bias(np.array([epsilon]))
    return View.of(graph.apply(UnitLength(centred=centred), x.along(axis), weights=weights), x.shape, axis)


def _max_pool(
    result: Tensor,
    x: View,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> View:
    axes = zip(_pair(kernel_size), _pair(stride or kernel_size), _pair(padding), _pair(dilation), strict=True)
    return _pool(x, Max, [nn.MaxPool1d(*axis, ceil_mode=ceil_mode) for axis in axes])


def _average_pool(
    result: Tensor,
    x: View,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> View:
    if divisor_override:
        raise UnsupportedError
    axes = zip(_pair(kernel_size), _pair(stride or kernel_size), _pair(padding), strict=True)
    return _pool(x, Mean, [nn.AvgPool1d(*axis, ceil_mode, count_include_pad) for axis in axes])


def _adaptive_pool(kind: type[Max | Mean], result: Tensor, x: View, *_: object, **__: object) -> View:
    return _pool(x, kind, [nn.AdaptiveAvgPool1d(size) for size in result.shape[-2:]])


def _reduce(kind: type[Max | Mean], result: Tensor, x: View, dim: Sizes, keepdim: bool = False) -> View:
    """The mean or maximum over some axes, as pooling over the height and width of a map."""
    axes = sorted({axis % len(x.shape) for axis in ([dim] if isinstance(dim, int) else dim)})
    if not axes or 0 in axes:
        raise UnsupportedError
    places = x.places.movedim(axes, list(range(-len(axes), 0)))
    as_map = x.moved(places.reshape(1, result.numel(), -1, x.shape[axes[-1]]))
    pooled = _pool(as_map, kind, [nn.AdaptiveAvgPool1d(1)] * 2)
    return pooled.moved(pooled.places.reshape(result.shape))


def _pool(x: View, kind: type[Max | Mean], poolers: Sequence[nn.Module]) -> View:
    """PyTorch itself says what each window covers, by pooling one impulse at each position."""
    value = _image(x)
    for axis, pooler in zip((0, 1), poolers, strict=True):
        responses = pooler(torch.eye(value.shape[axis])).T.numpy()
        layer = {"axis": axis, "windows": [np.flatnonzero(row).tolist() for row in responses]}
        if kind is Mean:
            layer["divisors"] = [round(1 / row.max()) for row in responses]
        value = graph.pool(value, kind.model_validate(layer))
    return View.of(value, (*x.shape[:2], *value.shape[:2]), 1)


def _concatenate(result: Tensor | None, tensors: Sequence[View | Tensor], dim: int = 0) -> View:
    parts = [value_of(part, part.shape, dim) for part in tensors if part.shape[dim]]
    shape = list(tensors[0].shape)
    shape[dim] = sum(part.shape[2] for part in parts)
    return View.of(graph.apply(Concat(), *parts) if len(parts) > 1 else parts[0], shape, dim)


def _pad(
    result: Tensor, x: View, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> View:
    if mode != "constant" or min(pad) < 0 or not math.isfinite(value or 0):
        raise UnsupportedError
    for axis, sizes in zip(reversed(range(len(x.shape))), np.reshape(pad, (-1, 2)), strict=False):
        if any(sizes):
            before, after = (
                torch.full((*x.shape[:axis], n, *x.shape[axis + 1 :]), value or 0.0) for n in sizes
            )
            x = _concatenate(None, [before, x, after], axis)
    return x


def _dropout(result: Tensor, x: View, p: float = 0.5, training: bool = True, inplace: bool = False) -> View:
    if training and p:
        raise UnsupportedError
    return x


def _reshape(result: Tensor, x: View, *_: object, **__: object) -> View:
    if result.dtype not in (torch.float32, torch.float64) or result.numel() != x.places.numel():
        raise UnsupportedError
    return x.moved(x.places.reshape(result.shape))


def _image(x: View) -> graph.Value:
    if len(x.shape) != 4 or x.shape[0] != 1:
        raise UnsupportedError
    return x.along(1)


def _or_else(values: Tensor | None, default: float, length: int) -> np.ndarray:
    return np.full(length, default, np.float32) if values is None else numbers(values)


def _pair(sizes: Sizes) -> tuple[int, int]:
    return (sizes, sizes) if isinstance(sizes, int) else (sizes[0], sizes[-1])


def _without_result(function: Callable[..., View]) -> Callable[..., View]:
    def operator(result: Tensor, *arguments: Operand, inplace: bool = False, **keywords: object) -> View:
        return function(*arguments, **keywords)

    return operator


OPERATORS: dict[str, Callable[..., View]] = {
    "conv2d": _conv2d,
    "linear": _linear,
    **dict.fromkeys(("matmul", "bmm"), _matmul),
    "softmax": _softmax,
    "scaled_dot_product_attention": _attention,
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "normalize": _normalize,
    "max_pool2d": _max_pool,
    "avg_pool2d": _average_pool,
    "adaptive_avg_pool2d": partial(_adaptive_pool, Mean),
    "adaptive_max_pool2d": partial(_adaptive_pool, Max),
    "mean": partial(_reduce, Mean),
    "amax": partial(_reduce, Max),
    **dict.fromkeys(("cat", "concat", "concatenate"), _concatenate),
    "pad": _pad,
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d"), _dropout),
    **dict.fromkeys(("flatten", "unflatten", "view", "reshape", "squeeze", "unsqueeze"), _reshape),
    **dict.fromkeys(("view_as", "reshape_as", "contiguous", "clone", "detach", "to", "float"), _reshape),
    **{name: _without_result(function) for name, function in elementwise.FUNCTIONS.items()},
}
"""By the function's name, less the underscores that mark its in-place and operator forms."""

MOVES = {"permute", "transpose", "movedim", "swapaxes", "get", "getitem", "select", "narrow"}
MOVES |= {"unbind", "chunk", "split", "expand", "expand_as"}
"""Functions that only pick or reorder entries. The tracer applies them to a view's places."""
