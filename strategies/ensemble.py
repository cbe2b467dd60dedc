"""The hierarchical ensemble (Stephanie et al.): a model per hospital, then weights that the hospitals agree on."""

from flwr.serverapp import Grid

from fedward_core.aggregation import aggregation_of
from fedward_core.dp.schedule import Schedule
from fedward_core.messages import Agree, Count
from strategies import patience
from strategies.base import StudyStrategy
from strategies.exchange import Exchange
from strategies.group import Group
from strategies.key_relay import KeyRelay
from strategies.study import Study


class HierarchicalEnsemble(StudyStrategy):
    """Each hospital is one group. The coordinator only calls the steps: the sites count, choose and attest."""

    def __init__(self, study: Study) -> None:
        encrypted = aggregation_of(study.plan).needs_group_key
        groups = [
            Group(study, name, KeyRelay(study, name) if encrypted else None) for name in study.plan.groups
        ]
        super().__init__(study, groups)

    def combine(self, grid: Grid) -> None:
        if self.study.ledger.final_weights() is None:
            exchange = Exchange(self.study, grid, "tune")
            self._agree(exchange, self._cross_evaluate(exchange))
            self.study.enter("running")
            exchange.finish()

    def _cross_evaluate(self, exchange: Exchange) -> tuple[str, ...]:
        """Each site scores every model on its validation images by encrypted inference, and publishes its counts
        (Stephanie et al., Algorithms 2, 3 and 5). Returns the sites whose counts are on the ledger.
        """
        study = self.study
        trainers = tuple(member for member in study.plan.members if member.trains)
        counted = self._counted()

        def uncounted() -> str:
            # Weights tuned without a hospital's patients would be passed off as everyone's.
            absent = set(study.plan.groups) - {study.plan.member(site).hospital for site in counted}
            return f"No site of {', '.join(sorted(absent))} has published tuning counts." if absent else ""

        for attempt in patience.attempts(exchange, uncounted):
            self._hand_over_models(exchange, hurried=not attempt)
            missing = [site for site in study.present(trainers) if site.name not in counted]
            exchange.ask(study.message(Count(route=study.route(site))) for site in missing)
            counted = self._counted()
            # A site that failed gets a second chance.
            if not uncounted() and (attempt or not exchange.failures):
                break
        return tuple(sorted(counted))

    def _counted(self) -> set[str]:
        """The sites with usable counts on the ledger. Counts of another shape would stop every other site."""
        shape = Schedule(self.study.plan).grid.shape
        return {site for site, counts in self.study.ledger.counts().items() if counts.shape == shape}

    def _agree(self, exchange: Exchange, counted: tuple[str, ...]) -> None:
        """Each hospital picks the best weights from the published counts (Stephanie et al., Algorithm 6)."""
        study = self.study
        sites = [site for site in study.present(study.plan.members) if site.trains]
        for _ in patience.attempts(
            exchange, lambda: "Too few hospitals have attested the same ensemble weights."
        ):
            exchange.ask(study.message(Agree(route=study.route(site), sites=counted)) for site in sites)
            if study.ledger.final_weights() is not None:
                break
