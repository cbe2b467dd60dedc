"""What fedward relies on in PyTorch's private names."""

import re
from pathlib import Path

import pytest
import torch

from fedward_core import torch_internals as internals

needs_onednn = pytest.mark.skipif(not internals.cpu_has_onednn(), reason="x86 only")


def test_changes_in_place_are_counted_through_views():
    values = torch.zeros(4)
    before = internals.times_changed(values)
    values.add(1)
    assert internals.times_changed(values) == before
    values.view(2, 2).add_(1)
    assert internals.times_changed(values) > before


def test_a_view_of_a_view_leads_to_the_first_tensor():
    values = torch.zeros(4)
    assert internals.viewed(values.view(2, 2).view(1, 4)) is values
    assert internals.viewed(values) is None


@needs_onednn
@pytest.mark.parametrize("dtype", [torch.float32, *[torch.bfloat16] * internals.cpu_has_bfloat16()], ids=str)
def test_packed_product_is_a_linear_layers(dtype):
    inputs, weight, bias = (torch.randint(-2, 3, shape).to(dtype) for shape in ((2, 5, 16), (8, 16), (8,)))
    product = internals.float_product(inputs, internals.pack_floats(weight, 64), bias)
    assert product.equal(inputs @ weight.T + bias)


@needs_onednn
def test_integer_product_is_exact_up_to_the_stated_input():
    largest = internals.largest_exact_input()
    inputs, weight = torch.randint(largest + 1, (5, 64)), torch.randint(-127, 128, (8, 64))
    inputs[0], weight[0] = largest, 127
    scales = 2.0 ** torch.arange(8)
    product = internals.integer_product(inputs.byte(), internals.pack_integers(weight.char(), 64), scales)
    assert product.equal(inputs @ weight.T * scales)


def test_no_other_file_uses_private_names_of_torch():
    private = re.compile(r"\btorch(\.\w+)*\._[a-z]|torch\.ops\.|\._(version|base)\b|from torch\S* import _")
    library = Path(internals.__file__).parent
    users = [path.name for path in library.rglob("*.py") if private.search(path.read_text())]
    assert users == ["torch_internals.py"]
