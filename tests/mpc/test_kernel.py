from functools import cache

import numpy as np
import pytest
from llvmlite import binding

from fedward_core.mpc import kernel
from fedward_core.mpc.kernel import PANEL, gathered_product


@pytest.fixture(autouse=True, params=["whole words", "halves"])
def either_way_of_multiplying(request, monkeypatch):
    monkeypatch.setattr(kernel, "_multiplies_whole_words", lambda: request.param == "whole words")


def check(rows, taps, panels):
    random = np.random.default_rng(rows)
    x = random.integers(0, 2**64, 200, np.uint64)
    weights = random.integers(0, 2**64, (panels, taps, PANEL), np.uint64)
    starts, offsets = random.integers(0, 100, rows), random.integers(0, 100, taps)
    expected = x[starts[:, None] + offsets] @ np.hstack(list(weights))
    assert np.array_equal(gathered_product(x, starts, offsets, weights), expected)


@pytest.mark.parametrize(("rows", "taps", "panels"), [(1, 1, 1), (7, 27, 2), (8, 5, 1), (65, 300, 3)])
def test_product_equals_numpy_modulo_2_to_the_64(rows, taps, panels):
    check(rows, taps, panels)


def test_a_depthwise_product_equals_numpy_modulo_2_to_the_64():
    random = np.random.default_rng(0)
    x = random.integers(0, 2**64, 200, np.uint64)
    weights = random.integers(0, 2**64, (2, 9, PANEL), np.uint64)
    starts, offsets = random.integers(0, 80, 5), random.integers(0, 80, 9)
    windows = x[starts[:, None, None] + offsets[:, None] + np.arange(2 * PANEL)]
    expected = (windows * np.hstack(list(weights))).sum(axis=1)
    assert np.array_equal(gathered_product(x, starts, offsets, weights, depthwise=True), expected)


def test_product_is_the_same_without_wide_vectors(monkeypatch):
    monkeypatch.setattr(binding, "get_host_cpu_features", binding.FeatureMap)
    monkeypatch.setattr(binding, "get_host_cpu_name", lambda: "generic")
    monkeypatch.setattr(kernel, "_compile", cache(kernel._compile.__wrapped__))
    check(9, 30, 2)


@pytest.mark.parametrize(("start", "tap", "weights"), [(9, 1, 1), (-1, 0, 1), (0, -1, 1), (0, 0, 2)])
def test_reading_outside_the_arrays_is_refused(start, tap, weights):
    with pytest.raises(ValueError, match="do not fit"):
        gathered_product(np.zeros(10), np.array([start]), np.array([tap]), np.zeros((1, weights, PANEL)))


def test_a_depthwise_product_may_not_read_past_the_end():
    arguments = (np.array([0]), np.array([0]), np.full((1, 1, PANEL), 2), True)
    assert gathered_product(np.arange(PANEL), *arguments).tolist() == [list(range(0, 2 * PANEL, 2))]
    with pytest.raises(ValueError, match="do not fit"):
        gathered_product(np.arange(PANEL - 1), *arguments)
