"""The hierarchical ensemble (Stephanie et al.): a model per hospital, then weights that the hospitals agree on."""

from flwr.serverapp import Grid

from fedward_core.errors import StudyError
from fedward_core.messages import Agree, Count
from strategies import membership
from strategies.base import ATTEMPTS, StudyStrategy
from strategies.encrypted import strategy_for_group
from strategies.exchange import Exchange
from strategies.fedavg import HospitalFedAvg
from strategies.study import Study


class HierarchicalEnsemble(StudyStrategy):
    """The coordinator only calls the steps: the sites count, choose and attest."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._groups = [strategy_for_group(study, group) for group in study.plan.groups]

    @property
    def groups(self) -> list[HospitalFedAvg]:
        return self._groups

    def combine(self, grid: Grid) -> None:
        if self.study.ledger.final_weights() is None:
            self._agree(grid, self._cross_evaluate(grid))

    def _cross_evaluate(self, grid: Grid) -> tuple[str, ...]:
        """Algorithms 2, 3 and 5. Returns the sites whose counts are on the ledger."""
        study, exchange = self.study, Exchange(self.study, grid, "tune")
        trainers = tuple(member for member in study.plan.members if member.trains)
        counted = set(study.ledger.counts())
        for attempt in range(ATTEMPTS):
            if missing := [site for site in study.present(trainers) if site.name not in counted]:
                membership.wait_before_retry(study, grid, attempt)
                exchange.ask(study.message(Count(route=study.route(site))) for site in missing)
                counted = set(study.ledger.counts())
        # Weights tuned without a hospital's patients would be passed off as everyone's.
        if absent := set(study.plan.groups) - {study.plan.member(site).hospital for site in counted}:
            raise StudyError(f"No site of {sorted(absent)} published tuning counts.{exchange.explain()}")
        return tuple(sorted(counted))

    def _agree(self, grid: Grid, counted: tuple[str, ...]) -> None:
        """Algorithm 6."""
        study, exchange = self.study, Exchange(self.study, grid, "tune")
        for attempt in range(ATTEMPTS):
            membership.wait_before_retry(study, grid, attempt)
            sites = [site for site in study.present(study.plan.members) if site.trains]
            exchange.ask(study.message(Agree(route=study.route(site), sites=counted)) for site in sites)
            if study.ledger.final_weights() is not None:
                return
        raise StudyError(f"Too few hospitals attested the same ensemble weights.{exchange.explain()}")
