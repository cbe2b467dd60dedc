"""The report's answer in sentences: first what went wrong, then whether joining paid."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from fedward.report import wording
from fedward.report.comparison import Comparison, Measure, Verdict, verdict_on
from fedward.report.results import Results
from fedward_core.scores.estimates import DEVIATIONS, Estimate
from fedward_core.scores.exact import METRICS
from fedward_core.summary import ADAPTED, FEDERATED

_OUTCOMES = {"better": "better than alone", "worse": "worse than alone", "unclear": "no clear difference"}


@dataclass(frozen=True)
class Finding:
    """A few words to lead with, and the figures behind them."""

    lead: str
    detail: str
    verdict: Verdict | None = None


def shared_name(results: Results) -> str:
    """What the study's result is called."""
    return "shared model" if results.plan.settings.kind == "joint" else "ensemble"


def failures(found: Comparison, classes: Sequence[str], shared: str) -> list[str]:
    """What a good accuracy could hide: classes that are mostly missed, and a model no better than a constant."""
    sentences = []
    for name, title in ((FEDERATED, shared), (ADAPTED, "adapted model")):
        if name in found.scores and (missed := wording.missed_classes(found.scores[name], classes)):
            sentences.append(f"The {title} found only {missed}.")
    accuracy = found.accuracy
    if accuracy.shared and accuracy.majority and accuracy.shared.value <= accuracy.majority.value:
        sentences.append(
            f"Always answering the commonest class scores {accuracy.majority.value:.1%}, "
            f"which the {shared} does not beat."
        )
    return sentences


def findings(results: Results, *, by_hospital: bool) -> list[Finding]:
    """Each is decided by accuracy under the usual rule, and reports the other two metrics under that rule too."""
    own, elsewhere, shared = results.overall(), results.overall(elsewhere=True), shared_name(results)
    if own.accuracy.shared is None:
        return []
    if own.accuracy.alone is None:
        figures = (
            f"{_title(m)} {wording.figure(getattr(own, m).shared, m, missing='withheld')}" for m in METRICS
        )
        return [Finding(f"The {shared}:", ", ".join(figures) + ".")]
    found = []
    whose = "this site's" if len(results.sites) == 1 else "each hospital's own"
    for title, comparison, is_elsewhere in ((whose, own, False), ("other hospitals'", elsewhere, True)):
        if comparison.accuracy.adapted_gain:
            hospitals = list(results.by_hospital(elsewhere=is_elsewhere).values()) if by_hospital else []
            found.append(_finding(f"Adapted, on {title} patients", comparison, hospitals, adapted=True))
    hospitals = list(results.by_hospital().values()) if by_hospital else []
    found.append(_finding(f"The {shared} as it is, on {whose} patients", own, hospitals, adapted=False))
    if results.plan.settings.privacy.enabled:
        found.append(_noise(results, own.accuracy, shared))
    return found


def _finding(subject: str, found: Comparison, hospitals: list[Comparison], *, adapted: bool) -> Finding:
    def gain(measure: Measure) -> Estimate | None:
        return measure.adapted_gain if adapted else measure.gain

    parts = []
    for metric in METRICS:
        measure = getattr(found, metric)
        if difference := gain(measure):
            ours = wording.value_of(measure.adapted if adapted else measure.shared, metric)
            theirs = wording.value_of(measure.alone, metric)
            parts.append(f"{_title(metric)} {ours} against {theirs}, {wording.gain_of(difference, metric)}")
    detail = "; ".join(parts)
    votes = Counter(verdict for each in hospitals if (verdict := verdict_on(gain(each.accuracy))))
    verdict = verdict_on(gain(found.accuracy)) or "unclear"
    outcome = _OUTCOMES[verdict] + (" in accuracy" if verdict == "unclear" else "")
    return Finding(
        f"{subject}: {outcome}.", f"{detail[0].upper()}{detail[1:]}.{_by_hospital(votes)}", verdict
    )


def _by_hospital(votes: Counter[Verdict]) -> str:
    count = votes.total()
    if count < 2:
        return ""
    if votes["unclear"] == count:
        return f" No clear difference in accuracy at any of the {count} hospitals."
    clear = " and ".join(
        f"{verdict} at {votes[verdict]}" for verdict in ("better", "worse") if votes[verdict]
    )
    return f" Accuracy is clearly {clear} of the {count} hospitals."


def _noise(results: Results, accuracy: Measure, shared: str) -> Finding:
    if accuracy.noise is None:
        return Finding(
            "Privacy noise:", "Another run draws other noise, and these verdicts do not allow for that."
        )
    reach = f"±{100 * DEVIATIONS * accuracy.noise:.1f} points"
    if all(each.noise is None for each in results.scored.values()):
        detail = f"From one round to the next, validation accuracy strayed by about {reach}."
        return Finding(
            "Privacy noise:",
            f"{detail} The verdicts on accuracy allow for that, but two runs can differ by more.",
        )
    return Finding(
        "Privacy noise:",
        f"With other noise, the {shared}'s accuracy would vary by about {reach}. The verdicts allow for that.",
    )


def _title(metric: str) -> str:
    return "AUC" if metric == "auc" else wording.TITLES[metric].lower()
