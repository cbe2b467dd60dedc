"""The course of a study, which every strategy shares: join, train, close, combine, evaluate."""

from collections.abc import Callable, Iterable, Sequence

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedward_core import messages
from fedward_core.dp.schedule import Schedule
from fedward_core.errors import BadSumError, PlanError, StudyError
from fedward_core.events import Event
from fedward_core.summary import FEDERATED
from strategies import joining, patience
from strategies.conductor import conducted
from strategies.evaluation import Evaluation
from strategies.exchange import Exchange
from strategies.group import Group, tidy_store
from strategies.round import Round
from strategies.study import Study


class StudyStrategy(Strategy):
    """Flower's verbs over one or more groups that train side by side.

    The plan and the ledger say what Flower's `arrays`, `config` and number of rounds would, so those are ignored.
    """

    def __init__(self, study: Study, groups: Sequence[Group]) -> None:
        self.study = study
        self.groups = groups
        self._rounds: dict[str, Round] = {}
        self._round_number: int | None = None
        self._exchange: Exchange | None = None
        self._evaluation = Evaluation(study)

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
        should_stop: Callable[[int, Result], bool] | None = None,
    ) -> Result:
        """Run the study, or what is left of it, then close its ledger and write its summary."""
        if should_stop:
            raise PlanError("A study runs all the rounds of its plan. Remove should_stop, and lower rounds.")
        result, rounds = Result(), self.study.plan.settings.rounds
        with conducted(self.study):
            self.study.obey_operator()
            self.study.enter("running")
            tidy_store(self.study)
            joining.gather(self.study, grid)
            for number in Schedule(self.study.plan).rounds:
                if version := self._train(grid, number, train_config or ConfigRecord()):
                    result.arrays = version
                    if evaluate_fn and (metrics := evaluate_fn(number, version)):
                        result.evaluate_metrics_serverapp[number] = metrics
            self._close(grid)
            self.combine(grid)
            if rounds and (scores := self._evaluate(grid, evaluate_config or ConfigRecord())):
                result.evaluate_metrics_clientapp[rounds] = scores
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Admit late sites, pass on the group keys, see who is ready, and ask for the updates."""
        exchange = self._exchange or Exchange(self.study, grid, "train", server_round)
        joining.join(exchange, hurried=server_round != self._round_number)
        for group in self.groups:
            group.require_trusted()
            group.provide_keys(grid)
        self._open_rounds(server_round)
        for reply in exchange.ask(call for round_ in self._rounds.values() for call in round_.roll_call()):
            self._round_of(reply.site).note_ready(reply.site)
        return [request for round_ in self._rounds.values() for request in round_.requests()]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Close the round of each group that has enough updates, and return the last one's version."""
        for message in replies:
            if reply := messages.reply_in(message):
                self._round_of(reply.site).absorb(reply.site, message)
        version = None
        for name, round_ in list(self._rounds.items()):
            if round_.shortfall() is None:
                version = messages.as_arrays(self._rounds.pop(name).close())
        return version, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self._evaluation.requests(self._exchange or Exchange(self.study, grid, "evaluate"))

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        """The study's metrics, from the sum of the sites' noised histograms."""
        released = self._evaluation.release(filter(None, map(messages.reply_in, replies)))
        if released is None or (scores := released.scores(self.study.plan, FEDERATED)) is None:
            return None
        figures = {"accuracy": scores.accuracy, "balanced_accuracy": scores.balanced_accuracy}
        return MetricRecord({name: found.value for name, found in figures.items() if found})

    def summary(self) -> None:
        self.study.log.note(f"{type(self).__name__} over {', '.join(group.name for group in self.groups)}.")

    def combine(self, grid: Grid) -> None:
        """Between training and evaluation. A single group's model needs nothing more."""

    def _train(self, grid: Grid, number: int, config: ConfigRecord) -> ArrayRecord | None:
        """Make round `number` in every group that lacks it, or skip it where it can no longer be made."""
        if not any(group.lacks_round(number) for group in self.groups):
            return None
        version = None
        exchange = self._exchange = Exchange(self.study, grid, "train", number)
        for _ in patience.attempts(exchange, self._shortfall):
            requests = self.configure_train(number, ArrayRecord(), config, grid)
            optional = {site for round_ in self._rounds.values() for site in round_.optional}
            version = self.aggregate_train(number, exchange.run(requests, optional=optional))[0] or version
            self._skip_lost_rounds(exchange.failures)
            if not self._rounds:
                break
        self.study.enter("running", round_=number if version else None)
        if version:
            exchange.finish()
        return version

    def _open_rounds(self, number: int) -> None:
        """A round lasts over all attempts. It begins anew only if its parent was refused, or its key has changed."""
        if number != self._round_number:
            behind = [group for group in self.groups if group.lacks_round(number)]
            self._rounds = {group.name: Round(group, number) for group in behind}
            self._round_number = number
        for name, round_ in self._rounds.items():
            if round_.is_outdated():
                self._rounds[name] = Round(round_.group, number)

    def _skip_lost_rounds(self, failures: dict[str, str]) -> None:
        for name, round_ in list(self._rounds.items()):
            if BadSumError.code in failures.values() and round_.group.drop_refused():
                continue
            if not round_.is_outdated() and (reason := round_.give_up(failures)):
                number = self._rounds.pop(name).terms.round
                self.study.log.add(
                    Event(kind="skipped", round=number, text=f"Round {number} is skipped: {reason}.")
                )

    def _shortfall(self) -> str:
        return " ".join(filter(None, (round_.shortfall() for round_ in self._rounds.values())))

    def _round_of(self, site: str) -> Round:
        plan = self.study.plan
        return self._rounds[plan.group_of(plan.member(site)) or ""]

    def _close(self, grid: Grid) -> None:
        """The sites verify and attest the last round, and keep the model."""
        study, exchange = self.study, Exchange(self.study, grid, "close")

        def unfinished() -> str:
            names = [group.name for group in self.groups if study.ledger.published_model(group.name) is None]
            return f"Too few sites have attested the last model of {', '.join(names)}." if names else ""

        for _ in patience.attempts(exchange, unfinished):
            for group in self.groups:
                group.require_trusted()
                if group.trains and not (group.latest if study.plan.settings.survey else group.has_trained()):
                    raise StudyError(f'Every training round of "{group.name}" was lost. Issue a new plan.')
            self._hand_over_models(exchange)
            if not unfinished():
                break
            for group in self.groups:
                group.drop_refused()
        study.enter("running")
        exchange.finish()

    def _hand_over_models(self, exchange: Exchange, *, hurried: bool = False) -> None:
        """Send the last version to each site that lacks it. If `hurried`, silent sites are not waited for."""
        joining.join(exchange, hurried=hurried)
        for group in self.groups:
            group.provide_keys(exchange.grid)
        closing = [message for group in self.groups for message in group.closing_messages()]
        closed = {
            reply.site
            for reply in exchange.ask(closing, optional=set(self.study.attendance.silent) if hurried else ())
        }
        for group in self.groups:
            group.closed_at |= closed

    def _evaluate(self, grid: Grid, config: ConfigRecord) -> MetricRecord | None:
        rounds, scores = self.study.plan.settings.rounds, None
        exchange = self._exchange = Exchange(self.study, grid, "evaluate")
        for attempt in patience.attempts(exchange, self._evaluation.shortfall):
            self._hand_over_models(exchange, hurried=not attempt)
            requests = self.configure_evaluate(rounds, ArrayRecord(), config, grid)
            scores = self.aggregate_evaluate(rounds, exchange.run(requests))
            if scores is not None or self._evaluation.give_up():
                break
        exchange.finish()
        return scores
