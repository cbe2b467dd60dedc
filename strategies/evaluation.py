"""Gathering the sites' test histograms: one by one with the whole noise, or as one masked sum with shared noise."""

from collections.abc import Iterable

import numpy as np
from flwr.app import Message

from fedward_core.dp.placement import placement_of
from fedward_core.histogram_sum import HistogramSum
from fedward_core.messages import Evaluate, Reply, SumScores
from fedward_core.summary import Released, ReleasedSum
from strategies import patience
from strategies.exchange import Exchange
from strategies.study import Study


class Evaluation:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._is_summed = placement_of(study.plan).shares_noise
        self._sum: HistogramSum | None = None
        self._parts: dict[str, dict[str, list[int]]] = {}
        self._shares: dict[str, float] = {}
        self._attempts = 0

    def requests(self, exchange: Exchange) -> list[Message]:
        """Scoring takes long, so the members of a masked sum are fixed only once they have scored."""
        study, plan = self._study, self._study.plan
        scoring = [study.message(Evaluate(route=study.route(site))) for site in study.present(plan.members)]
        if not self._is_summed:
            return scoring
        if self._sum is None:
            keys = {reply.site: reply.mask_key for reply in exchange.ask(scoring) if reply.mask_key}
            hospitals = {plan.member(site).hospital for site in keys}
            if len(hospitals) < plan.min_hospitals or len(keys) < plan.settings.training.min_sites:
                self._attempts += not exchange.failures  # Those that are left can never make a sum.
                return []
            self._sum = HistogramSum(plan, keys)
        self._attempts += 1
        keys = dict(self._sum.mask_keys)
        return [
            study.message(SumScores(route=study.route(plan.member(site)), mask_keys=keys))
            for site in self._missing
        ]

    def release(self, replies: Iterable[Reply]) -> Released | None:
        """Save and return what the replies add up to, if anything."""
        if self._is_summed:
            for reply in replies:
                if reply.masked_histograms:
                    self._parts[reply.site] = reply.masked_histograms
                    self._shares[reply.site] = reply.noise_share
            released = self._summed()
        else:
            histograms = {reply.site: reply.histograms for reply in replies if reply.histograms}
            released = Released(histograms=histograms) if histograms else None
        if released:
            released.save(self._study.files.path)
        return released

    def shortfall(self) -> str:
        if self._sum is None:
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
        return sorted(self._sum.mask_keys.keys() - self._parts.keys()) if self._sum else []

    def _summed(self) -> Released | None:
        if self._sum is None or self._missing:
            return None
        shapes = {tuple((name, len(row)) for name, row in part.items()) for part in self._parts.values()}
        if len(shapes) > 1 or len({length for _, length in min(shapes)}) > 1:
            return None
        names = [name for name, _ in shapes.pop()]
        total = self._sum.total([np.array(list(part.values()), np.uint64) for part in self._parts.values()])
        summed = ReleasedSum(
            sites=tuple(sorted(self._parts)),
            deviation=self._sum.deviation(len(names), sum(self._shares.values())),
            histograms=dict(zip(names, total.tolist(), strict=True)),
        )
        return Released(histograms={}, total=summed)
