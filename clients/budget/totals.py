"""What all of a site's studies add up to."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from clients.budget.accounts import EVERYONE, Account, Splits, study_epsilon
from fedward_core.dp.filter import ORDERS, RenyiFilter
from fedward_core.unit import UNITS, Unit


@dataclass(frozen=True)
class Total:
    """Some releases of several studies, added up in two ways."""

    filtered: float
    """The ε by the Rényi filter, which is what the limit bounds."""
    summed: float
    """The plain sum of the studies' ε. For one study, or a few small ones, it is the lower figure."""
    delta: float
    """The δ that goes with `epsilon`."""
    cost: float
    """The Rényi cost."""

    @classmethod
    def of(
        cls, accounts: Sequence[Account], releases: Callable[[Account], Splits], renyi: RenyiFilter
    ) -> Self:
        """Add up the `releases` of each account. A patient may be in the dearest split of every study."""
        studies = [(splits, account.delta) for account in accounts if (splits := releases(account))]
        cost = math.fsum(max(map(renyi.cost, splits)) for splits, _ in studies)
        filtered = renyi.epsilon(cost)
        summed = math.fsum(study_epsilon(splits, delta) for splits, delta in studies)
        delta = math.fsum(delta for _, delta in studies) if summed < filtered else renyi.delta
        return cls(filtered, summed, delta, cost)

    @property
    def epsilon(self) -> float:
        """The lower of the two bounds."""
        return min(self.filtered, self.summed)


@dataclass(frozen=True)
class Totals:
    """A site's budget at a glance."""

    spent: Total
    committed: Total
    """What is spent, together with what open studies have reserved."""
    if_all_collude: Total
    """The same, if all other parties of every study pool what they know."""
    limit: float | None
    renyi: RenyiFilter
    unit: Unit | None
    """The narrowest unit of any study. None if a migrated study's is unknown."""
    against: tuple[str, ...]
    """Whom each study's ε holds against, where that is not everyone. The totals hold only under all of these."""

    @classmethod
    def of(cls, accounts: Sequence[Account], renyi: RenyiFilter, limit: float | None) -> Self:
        """Add up `accounts`."""
        counted = [account for account in accounts if account.committed()]
        units = {account.unit for account in counted} or {"patient"}
        against = {allowance.against for account in counted for allowance in account.allowances}
        return cls(
            spent=Total.of(counted, Account.spent, renyi),
            committed=Total.of(counted, Account.committed, renyi),
            if_all_collude=Total.of(counted, lambda account: account.committed(if_all_collude=True), renyi),
            limit=limit,
            renyi=renyi,
            unit=next(unit for unit in reversed(UNITS) if unit in units) if units <= set(UNITS) else None,
            against=tuple(sorted(against - {EVERYONE})),
        )

    def share(self, total: Total) -> float | None:
        """How much of the budget `total` takes, from 0 to 1. It grows in step with the number of like studies."""
        if self.limit is None:
            return None
        capacity = self.renyi.capacity(self.limit)
        return min(1.0, total.cost / capacity) if capacity > 0 else float(total.cost > 0)

    def in_words(self) -> str:
        """One or two sentences, for a status line."""
        text = f"ε = {self.spent.epsilon:.3g} spent" + ("" if self.limit is None else f" of {self.limit:g}")
        if self.committed.epsilon > self.spent.epsilon:
            text += f", and {self.committed.epsilon:.3g} with what open studies have reserved"
        if share := self.share(self.committed):
            text += f". That leaves {1 - share:.0%} of the budget"
        if self.against:
            text += f". If all other parties collude, {bound_in_words(self.if_all_collude.epsilon)}"
        return text + "."


def total_of_fixed_studies(studies: Sequence[Sequence[Account]], delta: float) -> Total:
    """What studies spent that were all planned before the first began, so that the best order may be chosen.

    Each study is given as its sites' accounts. A patient may be in the dearest split of the dearest site of each.
    """
    splits = {sites[0].study: tuple(split for site in sites for split in site.spent()) for sites in studies}
    accounts = [sites[0] for sites in studies]
    totals = (
        Total.of(accounts, lambda account: splits[account.study], RenyiFilter(order, delta))
        for order in ORDERS
    )
    return min(totals, key=lambda total: total.epsilon)


def bound_in_words(epsilon: float) -> str:
    """`ε = 12.3`, or that there is no bound."""
    return f"ε = {epsilon:.3g}" if math.isfinite(epsilon) else "no ε holds"
