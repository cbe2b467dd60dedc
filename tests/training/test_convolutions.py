import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from fedward_core.training import winograd
from fedward_core.training.convolutions import FastConvolutions


def is_fast(output):
    return "ConvolutionBackward0" not in output.grad_fn.name()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    geometry=st.one_of(
        st.tuples(st.integers(5, 21), st.integers(5, 21), st.just(3), st.just(1), st.integers(0, 1)),
        st.tuples(st.integers(1, 2), st.integers(1, 2), st.just(3), st.integers(1, 2), st.just(1)),
        st.tuples(st.integers(3, 4), st.integers(3, 4), st.just(3), st.integers(2, 4), st.integers(0, 1)),
        st.tuples(st.integers(1, 8), st.integers(1, 8), st.just(1), st.just(2), st.just(0)),
    ),
    channels=st.sampled_from([(64, 64), (70, 64), (300, 230)]),
    bias=st.booleans(),
    layout=st.sampled_from([torch.channels_last, torch.contiguous_format]),
)
def test_outputs_and_gradients_are_a_plain_convolutions(geometry, channels, bias, layout):
    height, width, taps, stride, padding = geometry
    layer = nn.Conv2d(*channels, taps, stride, padding, bias=bias).to(memory_format=layout)
    images = -(-256 // max(9, (height - 2) * (width - 2)))
    maps = torch.randn(images, channels[0], height, width).to(memory_format=layout).requires_grad_()
    with FastConvolutions():
        fast = layer(maps)
    plain = layer(maps)
    assert is_fast(fast)
    backprops, operands = torch.randn_like(plain), [maps, *layer.parameters()]
    ours, theirs = ([each, *torch.autograd.grad(each, operands, backprops)] for each in (fast, plain))
    for found, expected in zip(ours, theirs, strict=True):
        assert (found - expected).norm() < 2e-5 * expected.norm()


@pytest.mark.parametrize(
    "options",
    [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": (0, 1)}, {"padding": "same"}],
    ids=str,
)
def test_other_convolutions_are_left_to_torch(options):
    layer, maps = nn.Conv2d(128, 128, 3, **options), torch.randn(4, 128, 20, 20)
    with FastConvolutions():
        output = layer(maps)
    assert output.equal(layer(maps))


def test_no_image_changes_a_bit_of_anothers_result(monkeypatch):
    monkeypatch.setattr(winograd, "_PIXELS_AT_ONCE", 300)
    layer, maps = nn.Conv2d(64, 64, 3, padding=1), torch.randn(8, 64, 9, 9)
    spoilt = maps.index_fill(0, torch.tensor([0, 2, 3, 5, 6, 7]), torch.nan)

    def results(maps):
        with FastConvolutions():
            output = layer(maps.requires_grad_())
        assert is_fast(output)
        return torch.cat([output, *torch.autograd.grad(output.square().sum(), maps)], 1)[[1, 4]]

    assert results(maps).equal(results(spoilt))


def test_trained_weight_is_read_anew_at_each_pass():
    layer, maps = nn.Conv2d(64, 64, 3, bias=False), torch.randn(4, 64, 12, 12)
    with FastConvolutions():
        before = layer(maps)
        layer.weight.data *= 2
        assert layer(maps).equal(2 * before)
