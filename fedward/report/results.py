"""The test results that a folder holds: sites' exact ones, the noised ones that they released, or both."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from clients.results import Scored
from fedward.report.comparison import Comparison, compare_exact, compare_noised, pool, with_baselines
from fedward.views.base import StudyView
from fedward_core import metrics
from fedward_core.plan import Plan
from fedward_core.summary import ALONE, BALANCED, FEDERATED, Released


@dataclass(frozen=True)
class Results:
    plan: Plan
    scored: dict[str, Scored]
    released: Released
    hospitals: dict[str, list[str]]
    """The sites that this folder speaks of, by hospital."""
    exact: bool

    @classmethod
    def of(cls, view: StudyView) -> Self:
        has_priors = view.plan.settings.privacy.site_level is None
        found = {site: Scored.load(folder) for site, folder in view.site_folders.items()}
        scored = {site: with_baselines(each, has_priors=has_priors) for site, each in found.items() if each}
        return cls(view.plan, scored, view.released(), view.hospitals, exact=bool(found))

    @property
    def silent_sites(self) -> list[str]:
        """Those whose results are missing from the figures."""
        answered = self.scored if self.exact else self.released.histograms
        return [site for site in self._sites if site not in answered]

    def by_hospital(self) -> dict[str, Comparison]:
        return {hospital: self._compare(sites) for hospital, sites in self.hospitals.items()}

    def overall(self) -> Comparison:
        return self._compare(self._sites)

    def exact_scores(self, name: str) -> metrics.Scores | None:
        """Of all sites' test images together, as `name` scored them."""
        if self._pooled is None or name not in self._pooled.probabilities:
            return None
        return metrics.score(self._pooled.probabilities[name], self._pooled.labels)

    def noised_scores(self, name: str, sites: list[str] | None = None) -> metrics.Scores | None:
        summed = self.released.summed(name, sites)
        return None if summed is None else metrics.score_histograms(summed, len(self.plan.settings.classes))

    def auc_interval(self) -> metrics.Interval | None:
        if self._pooled is None:
            return None
        return metrics.intervals(
            self._pooled.probabilities[FEDERATED], self._pooled.labels, self._pooled.patients
        ).auc

    def as_released(self, sites: list[str]) -> Comparison:
        summed = {name: self.released.summed(name, sites) for name in (FEDERATED, BALANCED, ALONE)}
        histograms = {name: cells for name, cells in summed.items() if cells is not None}
        return compare_noised(histograms, len(self.plan.settings.classes))

    def _compare(self, sites: list[str]) -> Comparison:
        if not self.exact:
            return self.as_released(sites)
        scored = [self.scored[site] for site in sites if site in self.scored]
        return compare_exact(pool(scored)) if scored else Comparison(exact=True)

    @property
    def _sites(self) -> list[str]:
        return [site for sites in self.hospitals.values() for site in sites]

    @cached_property
    def _pooled(self) -> Scored | None:
        scored = [each for each in self.scored.values() if len(each.labels)]
        return pool(scored) if scored else None
