"""The test results that a folder holds: sites' exact ones, the noised ones that they released, or both."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from clients.results import Scored, mean_curve
from fedward.report.comparison import Comparison, compare_exact, compare_noised, with_majority
from fedward.views.base import StudyView
from fedward_core.summary import ALONE, BALANCED, FEDERATED


class Results:
    """Comparisons for any set of the folder's sites. Each is worked out once."""

    def __init__(self, view: StudyView) -> None:
        self.plan = view.plan
        self.hospitals = view.hospitals
        self.released = view.released()
        self.exact = bool(view.site_folders)
        self.curves = view.curves()
        self._folders = view.site_folders
        self._comparisons: dict[tuple[tuple[str, ...], bool], Comparison] = {}

    @cached_property
    def scored(self) -> dict[str, Scored]:
        """Each site's own test images."""
        return self._load(elsewhere=False)

    @property
    def sites(self) -> list[str]:
        return [site for sites in self.hospitals.values() for site in sites]

    @property
    def silent_sites(self) -> list[str]:
        """Those whose results are missing from the figures."""
        answered = self.scored if self.exact else self.released.sites
        return [site for site in self.sites if site not in answered]

    @property
    def alone_is_tuned(self) -> bool:
        """Whether the `alone` models were tuned. Release 0.1 did not tune them, and a coordinator never sees them."""
        return bool(self.scored) and all(each.format > 1 for each in self.scored.values())

    def by_hospital(self, *, elsewhere: bool = False) -> dict[str, Comparison]:
        """On each hospital's own test patients or, with `elsewhere`, on those of all the others."""
        return {name: self.compare(sites, elsewhere=elsewhere) for name, sites in self.hospitals.items()}

    def overall(self, *, elsewhere: bool = False) -> Comparison:
        """The same for all hospitals together."""
        return self.compare(self.sites, elsewhere=elsewhere)

    def compare(self, sites: Iterable[str], *, elsewhere: bool = False) -> Comparison:
        """Exact if the folder holds the sites' own results, and otherwise as they released them."""
        key = tuple(sites), elsewhere
        if key not in self._comparisons:
            if self.exact or elsewhere:
                pooled = self.pooled(key[0], elsewhere=elsewhere)
                found = (
                    compare_exact(self.plan.task, pooled, wobble=self.wobble)
                    if pooled
                    else Comparison(exact=True)
                )
            else:
                found = self.as_released(list(key[0]))
            self._comparisons[key] = found
        return self._comparisons[key]

    def pooled(self, sites: Iterable[str], *, elsewhere: bool = False) -> Scored | None:
        """The exact results of those of `sites` that have any."""
        available = self._elsewhere if elsewhere else self.scored
        found = [available[site] for site in sites if site in available]
        return Scored.pooled(found, same_patients=elsewhere) if found else None

    def as_released(self, sites: list[str]) -> Comparison:
        """What the coordinator can tell about `sites`."""
        scores = {name: self.released.scores(self.plan, name, sites) for name in (FEDERATED, BALANCED, ALONE)}
        return compare_noised({name: found for name, found in scores.items() if found})

    @cached_property
    def wobble(self) -> float | None:
        """How far validation accuracy strayed from its trend in the later rounds, as a standard deviation.

        For a network, this is all that a single run shows of what the privacy noise does to it.
        """
        accuracy = [value for _, value in mean_curve(self.curves.values(), "accuracy")]
        if not self.plan.settings.privacy.enabled or len(accuracy) < 3:
            return None
        # Second differences remove the trend, and have six times the variance of independent deviations.
        bends = np.diff(accuracy[-max(len(accuracy) // 2, 3) :], 2)
        return float(np.sqrt(np.mean(bends**2) / 6))

    @cached_property
    def _elsewhere(self) -> dict[str, Scored]:
        return self._load(elsewhere=True)

    def _load(self, *, elsewhere: bool) -> dict[str, Scored]:
        found = {site: Scored.load(folder, elsewhere=elsewhere) for site, folder in self._folders.items()}
        return {site: with_majority(self.plan.task, each) for site, each in found.items() if each}
