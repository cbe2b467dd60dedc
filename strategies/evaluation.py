"""Gathering the sites' test histograms: one by one with the whole noise, or as one masked sum with shared noise."""

from collections.abc import Iterable

from flwr.app import Message

from fedward_core.dp.placement import placement_of
from fedward_core.events import Event
from fedward_core.histogram_sum import HistogramSum
from fedward_core.messages import Evaluate, Reply, SumScores
from fedward_core.released import Released
from strategies import patience
from strategies.exchange import Exchange
from strategies.study import Study


class Evaluation:
    """A site answers for one set of members only, so they are saved before it is asked. It repeats its answer."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._is_summed = placement_of(study.plan).shares_noise
        self._released = Released.load(study.files.path).model_copy(update={"format": 3})
        self._attempts = 0

    def requests(self, exchange: Exchange) -> list[Message]:
        """Scoring takes long, so the members of a masked sum are fixed only once they have scored."""
        study, plan = self._study, self._study.plan
        scoring = [study.message(Evaluate(route=study.route(site))) for site in study.present(plan.members)]
        if not self._is_summed:
            return scoring
        if not (self._released.mask_keys or self._released.total):
            keys = {reply.site: reply.mask_key for reply in exchange.ask(scoring) if reply.mask_key}
            hospitals = {plan.member(site).hospital for site in keys}
            if len(hospitals) < plan.min_hospitals or len(keys) < plan.settings.training.min_sites:
                self._attempts += not exchange.failures  # Those that are left can never make a sum.
                return []
            self._change(mask_keys=keys)
            self._released.save(study.files.path)
        self._attempts += 1
        return [
            study.message(SumScores(route=study.route(plan.member(site)), mask_keys=self._released.mask_keys))
            for site in self._missing
        ]

    def release(self, replies: Iterable[Reply]) -> Released | None:
        """Save the histograms that their sites signed, and return them once they give figures."""
        add = self._add_part if self._is_summed else self._add_whole
        for reply in replies:
            if (reply.histograms or reply.masked_histograms) and not add(reply):
                text = f"{reply.site}'s test histograms are rejected: they do not fit, or lack its signature."
                self._study.log.add(Event(kind="rejected", site=reply.site, text=text))
        if self._released.parts and not self._missing:
            self._change(total=self._sum.total(self._released.parts))
        self._released.save(self._study.files.path)
        return self._released if self._released.sites else None

    def shortfall(self) -> str:
        if not self._released.mask_keys:
            return "Too few sites have scored the finished model."
        return f"The test figures are waiting for {', '.join(self._missing)}."

    def give_up(self) -> bool:
        """The model is finished either way, so a masked sum that stays incomplete does not hold the study up."""
        if self._attempts < patience.ATTEMPTS:
            return False
        self._study.log.note(
            f"{self.shortfall()} The study ends without test figures; each site has its own."
        )
        return True

    @property
    def _missing(self) -> list[str]:
        return sorted(self._released.mask_keys.keys() - self._released.parts.keys())

    @property
    def _sum(self) -> HistogramSum:
        return HistogramSum(self._study.plan, self._released.mask_keys)

    def _add_whole(self, reply: Reply) -> bool:
        site, histograms, released = reply.site, reply.histograms, self._released
        if not (histograms and histograms.is_from(self._study.plan, site)):
            return False
        self._change(
            histograms=released.histograms | {site: histograms.rows},
            signatures=released.signatures | {site: histograms.signature},
        )
        return True

    def _add_part(self, reply: Reply) -> bool:
        if not (reply.masked_histograms and self._sum.accepts(reply.site, reply.masked_histograms)):
            return False
        self._change(parts=self._released.parts | {reply.site: reply.masked_histograms})
        return True

    def _change(self, **changes: object) -> None:
        self._released = self._released.model_copy(update=changes)
