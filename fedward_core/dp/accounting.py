"""What mechanisms cost in (ε, δ), by Opacus's accountants.

Unsampled Gaussian mechanisms compose exactly (Dong, Roth and Su's Gaussian DP); with sampling the
bound is Rényi DP's (Mironov, Talwar and Zhang).
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.opacus_analysis import analysis

_ORDERS: list[float] = [
    *np.arange(1.25, 6, 0.25).tolist(),
    *range(6, 33),
    40,
    48,
    64,
    96,
    128,
    256,
    512,
    1024,
]
_NOISE_RANGE = (0.05, 1e6)


def epsilon_of(mechanisms: Iterable[Mechanism], delta: float) -> float:
    """The ε of running all of `mechanisms` on the same patients."""
    steps: Counter[tuple[float, float]] = Counter()
    for mechanism in mechanisms:
        steps[mechanism.sample_rate, mechanism.noise_multiplier] += mechanism.steps
    if not steps:
        return 0.0
    if any(noise <= 0 for _, noise in steps):
        return math.inf
    if all(rate == 1 for rate, _ in steps):
        return _gaussian_epsilon(
            math.sqrt(sum(count / noise**2 for (_, noise), count in steps.items())), delta
        )
    return max(0.0, _renyi_epsilon(steps, delta))


@lru_cache(maxsize=4096)
def calibrate(
    draft: Mechanism, *, epsilon: float, delta: float, times: int = 1, beside: tuple[Mechanism, ...] = ()
) -> Mechanism:
    """`draft` with the least noise at which running it `times` times, and `beside` once, costs at most ε."""
    from scipy.optimize import brentq

    def excess(log_noise: float) -> float:
        whole = replace(draft, noise_multiplier=math.exp(log_noise), steps=draft.steps * times)
        return math.log((epsilon_of((whole, *beside), delta) + 1e-9) / epsilon)

    low, high = map(math.log, _NOISE_RANGE)
    noise = math.exp(low if excess(low) <= 0 else brentq(excess, low, high, xtol=1e-5))
    # Up, and to four digits, so that every machine arrives at the same value.
    return replace(draft, noise_multiplier=float(f"{noise * 1.0006:.4g}"))


def _gaussian_epsilon(mu: float, delta: float) -> float:
    gdp = analysis("gdp")
    if gdp.delta_eps_mu(eps=0, mu=mu) <= delta:
        return 0.0
    if gdp.delta_eps_mu(eps=500, mu=mu) > delta:  # The end of Opacus's search, and of any meaning.
        return 500 + mu**2
    return float(gdp.eps_from_mu(mu=mu, delta=delta))


def _renyi_epsilon(steps: Counter[tuple[float, float]], delta: float) -> float:
    """The least ε over all orders.

    High and fractional orders are slow to compute. The divergence never falls as the order rises, so an order is
    passed over if it would lose even with the divergence of a whole order below it.
    """

    def epsilon_at(order: float, divergence: float) -> float:
        return float(analysis("rdp").get_privacy_spent(orders=[order], rdp=[divergence], delta=delta)[0])

    best, known = math.inf, {1.0: 0.0}
    for order in sorted(_ORDERS, key=lambda order: order % 1 > 0):
        if epsilon_at(order, max(value for lower, value in known.items() if lower < order)) < best:
            known[order] = sum(
                count * divergence_of_step(rate, noise, order) for (rate, noise), count in steps.items()
            )
            best = min(best, epsilon_at(order, known[order]))
    return best


@lru_cache(maxsize=2**16)
def divergence_of_step(rate: float, noise: float, order: float) -> float:
    """The Rényi divergence of one sampled Gaussian step."""
    if noise <= 0:
        return math.inf
    return float(analysis("rdp").compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=[order])[0])
