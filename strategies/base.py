"""The course of a study, which all three strategies share: join, train, close, combine, evaluate."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedward_core import messages
from fedward_core.dp.schedule import Schedule
from fedward_core.errors import StaleError, StudyError
from fedward_core.messages import Evaluate
from fedward_core.summary import FEDERATED, Released
from strategies import membership, retention
from strategies.exchange import Exchange
from strategies.study import Study

if TYPE_CHECKING:
    from strategies.fedavg import HospitalFedAvg

ATTEMPTS = 3
"""How often an exchange is tried before the study stops. Sites repeat their answers, so retries cost no ε."""


class StudyStrategy(Strategy):
    """Flower's verbs over one or more groups that train side by side, one exchange a round.

    The plan and the ledger say what Flower's `arrays` and `config` would, so those are ignored.
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        self._open: dict[str, HospitalFedAvg] = {}

    @property
    @abstractmethod
    def groups(self) -> list["HospitalFedAvg"]: ...

    def start(self, grid: Grid) -> Result:  # type: ignore[override]
        """Run the study, or what is left of it: a restarted coordinator goes on from the ledger."""
        result = Result()
        retention.sweep(self.study)
        membership.gather(self.study, grid)
        for round_ in Schedule(self.study.plan).rounds:
            result.arrays = self._train(grid, round_) or result.arrays
        self._close(grid)
        self.combine(grid)
        rounds = self.study.plan.settings.rounds
        exchange = Exchange(self.study, grid, "evaluate")
        replies = exchange.run(self.configure_evaluate(rounds, ArrayRecord(), ConfigRecord(), grid))
        scores = self.aggregate_evaluate(rounds, replies)
        if scores is None:
            raise StudyError(f"No site scored the finished model.{exchange.explain()}")
        result.evaluate_metrics_clientapp[rounds] = scores
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        joining = membership.invitations(self.study)
        self._open = {group.group: group for group in self._behind(server_round)}
        for group in self._open.values():
            group.relay_keys(grid)
        return [
            *joining,
            *(message for group in self._open.values() for message in group.open_round(server_round)),
        ]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Close the round of each group that has enough updates, and return the last one's version."""
        plan, version = self.study.plan, None
        for message in replies:
            if reply := messages.reply_in(message):
                membership.note_reply(self.study, reply)
                if group := self._open.get(plan.group_of(plan.member(reply.site)) or ""):
                    group.absorb(reply.site, message)
        for group in self._open.values():
            if group.shortfall() is None:
                version = messages.as_arrays(group.close_round())
        return version, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        study = self.study
        return [
            study.message(Evaluate(route=study.route(site))) for site in study.present(study.plan.members)
        ]

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        """The study's metrics, from the sum of the sites' noised histograms."""
        bodies = filter(None, map(messages.reply_in, replies))
        released = Released(histograms={reply.site: reply.histograms for reply in bodies if reply.histograms})
        if (scores := released.scores(self.study.plan, FEDERATED)) is None:
            return None
        released.save(self.study.folder)
        figures = {"accuracy": scores.accuracy, "balanced_accuracy": scores.balanced_accuracy}
        return MetricRecord({name: found.value for name, found in figures.items() if found})

    def summary(self) -> None:
        self.study.log.note(f"{type(self).__name__} over {', '.join(group.group for group in self.groups)}.")

    def combine(self, grid: Grid) -> None:
        """Between training and evaluation. A single group's model needs nothing more."""

    def _behind(self, round_: int) -> list["HospitalFedAvg"]:
        training = [group for group in self.groups if group.group in self.study.plan.training_groups]
        return [group for group in training if group.latest is None or group.latest.round < round_]

    def _train(self, grid: Grid, round_: int) -> ArrayRecord | None:
        version, exchange = None, Exchange(self.study, grid, "train", round_)
        for attempt in range(ATTEMPTS):
            if not self._behind(round_):
                break
            membership.wait_before_retry(self.study, grid, attempt)
            exchange.failures.clear()
            replies = exchange.run(self.configure_train(round_, ArrayRecord(), ConfigRecord(), grid))
            version, _ = self.aggregate_train(round_, replies)
        if behind := self._behind(round_):
            if StaleError.code not in exchange.failures.values():
                raise StudyError(
                    f"Round {round_} cannot be made. {behind[0].shortfall()}{exchange.explain()}"
                )
            self.study.log.note(
                f"Round {round_} is skipped: its members changed after sites had answered it."
            )
        return version

    def _close(self, grid: Grid) -> None:
        """The closing exchange, in which the sites attest the last round and keep the model."""
        exchange, study = Exchange(self.study, grid, "close"), self.study
        if untrained := self._behind(1):
            raise StudyError(f'Every round of "{untrained[0].group}" was skipped. Issue a new plan.')
        for attempt in range(ATTEMPTS):
            membership.wait_before_retry(study, grid, attempt)
            membership.join(study, grid)
            for group in self.groups:
                if group.group in study.plan.training_groups:
                    group.relay_keys(grid)
            exchange.ask(message for group in self.groups for message in group.closing_messages())
            unfinished = [
                group.group for group in self.groups if study.ledger.published_model(group.group) is None
            ]
            if not unfinished:
                return
        raise StudyError(f'Too few sites of "{unfinished[0]}" attested its last model.{exchange.explain()}')
