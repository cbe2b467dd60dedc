"""Every use of PyTorch's private names. `tests/training/test_torch_internals.py` says what each must do.

Run that test before raising torch's upper bound in `pyproject.toml`.
"""

from functools import cache

import torch
from torch import Tensor


def times_changed(tensor: Tensor) -> int:
    """A count that rises whenever `tensor`, or a view of it, is changed in place."""
    return tensor._version


def viewed(tensor: Tensor) -> Tensor | None:
    """The tensor that `tensor` is a view of, if it is one."""
    return tensor._base


def cpu_has_bfloat16() -> bool:
    """Whether this processor multiplies bfloat16 numbers in hardware."""
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def cpu_has_onednn() -> bool:
    """Whether the packed products below exist here, and are known to be fast: x86 with AVX2 or better."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx2_supported()


def pack_floats(weight: Tensor, rows: int) -> Tensor:
    """A linear layer's weight, laid out as oneDNN reads it for inputs of about `rows` rows."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, rows)


def float_product(inputs: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    """`inputs @ weight.T + bias`. It has no gradient."""
    return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")


def pack_integers(weight: Tensor, rows: int) -> Tensor:
    """As `pack_floats`, for an int8 weight."""
    return torch.ops.onednn.qlinear_prepack(weight, [rows, weight.shape[1]])


@cache
def largest_exact_input() -> int:
    """For `integer_product`. Without VNNI, pairs of products are added in 16 bits, and 8-bit inputs overflow."""
    weight = pack_integers(torch.full((64, 64), 127, dtype=torch.int8), 64)
    product = integer_product(torch.full((64, 64), 255, dtype=torch.uint8), weight, torch.ones(64))
    return 255 if (product == 64 * 127 * 255).all() else 127


def integer_product(inputs: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
    """`inputs @ weight.T * scales` in float32, for uint8 inputs and one scale per output."""
    zeros = torch.zeros(len(scales), dtype=torch.int64)
    return torch.ops.onednn.qlinear_pointwise(
        inputs, 1.0, 0, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )
