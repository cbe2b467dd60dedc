"""Adding up studies: a Rényi filter (Feldman and Zrnic, "Individual Privacy Accounting via a Rényi Filter").

Each study is planned after earlier results are known. Rényi costs may be added even then, if the order and δ were
fixed beforehand and the sum never passes a fixed capacity. The accountant of one study, which picks the best order
afterwards, is not valid for that.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from fedward_core.dp.accounting import divergence_of_step
from fedward_core.dp.mechanism import Mechanism
from fedward_core.dp.opacus_analysis import analysis

ORDERS = (1.25, 1.5, 1.75, 2, 2.25, 2.5, 2.75, 3, 3.5, 4, 5, 6, 8, 12, 16, 24, 32, 64, 128, 256)


@dataclass(frozen=True)
class RenyiFilter:
    """Costs at one Rényi order, and the ε at one δ that a sum of them amounts to."""

    order: float
    delta: float

    @classmethod
    def for_limit(cls, limit: float, delta: float) -> Self:
        """The filter that lets the most Gaussian noise, whose cost grows with the order, stay within ε = `limit`."""
        return max(
            (cls(order, delta) for order in ORDERS), key=lambda each: each.capacity(limit) / each.order
        )

    def cost(self, mechanisms: Iterable[Mechanism]) -> float:
        """The Rényi divergence of running all of `mechanisms` on the same patients."""
        return math.fsum(
            each.steps * divergence_of_step(each.sample_rate, each.noise_multiplier, self.order)
            for each in mechanisms
            if each.steps
        )

    def epsilon(self, cost: float) -> float:
        """The ε that holds for releases of this total cost."""
        return max(0.0, cost + _epsilon_of_no_cost(self.order, self.delta)) if cost else 0.0

    def capacity(self, limit: float) -> float:
        """The largest total cost at which ε is still at most `limit`."""
        return limit - _epsilon_of_no_cost(self.order, self.delta)


@lru_cache(maxsize=256)
def _epsilon_of_no_cost(order: float, delta: float) -> float:
    """Turning a Rényi cost into ε adds a term that depends only on the order and δ."""
    return float(analysis("rdp").get_privacy_spent(orders=[order], rdp=[0.0], delta=delta)[0])
