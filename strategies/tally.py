"""Adding up a round's updates when the coordinator cannot tell which length and starting state are right."""

from dataclasses import dataclass, field

from fedward_core.aggregation import aggregation_of
from fedward_core.aggregation.base import RunningSum
from fedward_core.encoding import weight_of
from fedward_core.plan import Plan
from fedward_core.rounds import kind_of
from fedward_core.versions import Aggregate, RoundTerms, Update


@dataclass
class _Sum:
    terms: RoundTerms
    length: int
    carry: bytes
    total: RunningSum
    sites: list[str] = field(default_factory=list)


class Tally:
    """Updates that agree are added together, and the sum with the most hospitals counts.

    So an update that is wrong costs only its own place, even if it arrives first.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._aggregation = aggregation_of(plan)
        self._sums: dict[tuple[int, bytes, bytes], _Sum] = {}
        self.sites: set[str] = set()
        """All whose updates were taken, into any of the sums."""

    @property
    def contributors(self) -> list[str]:
        """The sites of the sum that counts."""
        return sorted(self._leading().sites) if self._sums else []

    def add(self, update: Update) -> None:
        """Raises IntegrityError or RangeError for a malformed update, and then changes nothing."""
        key = update.length, update.carry, self._aggregation.key_id(update.payload)
        if (agreeing := self._sums.get(key)) is None:
            encoding = kind_of(self._plan, update.terms).encoding(update.terms, update.length)
            agreeing = _Sum(update.terms, update.length, update.carry, self._aggregation.new_sum(encoding))
        agreeing.total.add(update.payload, weight_of(self._plan, self._plan.member(update.site)))
        agreeing.sites.append(update.site)
        self._sums[key] = agreeing
        self.sites.add(update.site)

    def finish(self) -> Aggregate:
        """The sum that counts. The running sums are freed, as each is twice a model's size."""
        leading = self._leading()
        self._sums.clear()
        return Aggregate(
            terms=leading.terms,
            contributors=tuple(sorted(leading.sites)),
            length=leading.length,
            carry=leading.carry,
            payload=leading.total.finish(),
        )

    def _leading(self) -> _Sum:
        def support(candidate: _Sum) -> tuple[int, int]:
            return len({self._plan.member(site).hospital for site in candidate.sites}), len(candidate.sites)

        return max(self._sums.values(), key=support)
