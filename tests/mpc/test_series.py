import hashlib

import numpy as np
import pytest
from scipy.special import expit, ndtr

from fedward_core.mpc import series
from tests.support.mpc import play, split, total


def tanh_gelu(x):
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


FITS = {
    "GELU_GAP": (0, lambda u: (u - 4.5) * ndtr(u - 4.5), 2.5e-5),
    "GELU_TANH_GAP": (0, lambda u: tanh_gelu(u - 4.5), 2.5e-5),
    "SILU_GAP": (0, lambda u: (u - 13) * expit(u - 13), 1.5e-5),
    "EXPONENTIAL": (0, lambda u: np.exp(u - 12) - np.exp(-12), 7e-6),
    "SIGMOID": (0, lambda u: expit(u - 12), 1e-5),
    "INVERSE_ROOT": (1, lambda u: (2 * u) ** -0.5, 2e-6),
    "INVERSE": (1, lambda u: 1 / u, 3e-6),
}


@pytest.mark.parametrize("name", FITS)
def test_each_series_on_shares_is_close_to_its_function(name):
    fit, (start, function, error) = getattr(series, name), FITS[name]
    # Whole steps of the tables, so that this is the error of the fit alone.
    steps = np.arange(start / fit.period * series.ANGLES, fit.end / fit.period * series.ANGLES, 5).astype(
        np.int64
    )
    shares = split(steps << 16, 3)
    sums = play(
        3,
        lambda party: series.sum_series(party, fit, shares[party.position]),
        lambda supply: series.deal_series(supply, fit, steps.shape),
    )
    assert np.abs(total(sums) / 2**48 - function(steps * fit.period / series.ANGLES)).max() < error


def test_every_machine_builds_the_same_tables():
    scaled = np.cos(np.arange(series.ANGLES) * (2 * np.pi / series.ANGLES)) * 2**series.TABLE_BITS
    assert np.abs(scaled % 1 - 0.5).min() > 1e-6, "a cosine that is a few bits off must round the same way"
    assert hashlib.sha256(series.GELU_GAP.table.tobytes()).hexdigest()[:16] == "9981ded99c151477"
