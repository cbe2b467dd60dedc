"""A run's test figures, held against the histograms that its sites signed. Each check yields its faults."""

import math
from collections.abc import Iterator

from fedward_core.dp.placement import placement_of
from fedward_core.histogram_sum import HistogramSum
from fedward_core.plan import Plan
from fedward_core.released import Histograms, Released
from fedward_core.summary import BALANCED, FEDERATED, Figures, Summary


def signed_histograms(plan: Plan, released: Released) -> Iterator[str]:
    """Each site's own histograms are as it signed them."""
    if released.histograms and placement_of(plan).shares_noise:
        yield "released.json has single sites' test histograms, but the plan releases only their sum."
    for site, rows in released.histograms.items():
        if not Histograms(rows=rows, signature=released.signatures.get(site, "")).is_from(plan, site):
            yield f"released.json was altered: {site} did not sign these test histograms."


def summed_histograms(plan: Plan, released: Released) -> Iterator[str]:
    """A total and its noise are what the signed parts of all the sum's sites add up to."""
    summing, parts, total = HistogramSum(plan, released.mask_keys), released.parts, released.total
    if unsigned := [site for site, part in parts.items() if not summing.accepts(site, part)]:
        yield f"released.json was altered: {', '.join(unsigned)} did not sign these parts of this sum."
        return
    added = summing.total(parts) if parts and parts.keys() == released.mask_keys.keys() else None
    if not _agree(total and total.model_dump(), added and added.model_dump()):
        yield "released.json was altered: its total, or that total's noise, is not what the sites' parts give."


def reported_figures(plan: Plan, released: Released, summary: Summary) -> Iterator[str]:
    """The summary's figures follow from the released histograms. A study that failed may leave them out."""
    expected = {
        "test": released.figures(plan, FEDERATED),
        "test_balanced_rule": released.figures(plan, BALANCED),
        "test_adapted": None,
        "test_alone": None,
    }
    for key, figures in expected.items():
        reported: Figures | None = getattr(summary, key)
        is_exempt = reported.exact and plan.simulated if reported else summary.status == "failed"
        if not (is_exempt or _agree(reported and reported.model_dump(), figures and figures.model_dump())):
            yield f"summary.json gives other figures under {key} than the sites' test histograms do."


def _agree(first: object, second: object) -> bool:
    """Equal, but for the last digits of floats, which another machine may compute differently."""
    match first, second:
        case float(), float():
            return math.isclose(first, second, rel_tol=1e-6, abs_tol=1e-9)
        case dict(), dict():
            return first.keys() == second.keys() and all(_agree(first[key], second[key]) for key in first)
        case list() | tuple(), list() | tuple():
            return len(first) == len(second) and all(map(_agree, first, second, strict=True))
    return first == second
