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

_OUTCOMES = {
    "better": "better than alone",
    "worse": "worse than alone",
    "unclear": "no clear difference from alone",
}


@dataclass(frozen=True)
class Conclusion:
    """A few words to lead with, and the figures behind them."""

    lead: str
    detail: str
    verdict: Verdict | None = None


def shared_name(results: Results) -> str:
    """What the study's result is called."""
    return "shared model" if results.plan.settings.kind == "joint" else "ensemble"


def failures(
    found: Comparison, classes: Sequence[str], shared: str, *, by_accuracy: bool = True
) -> list[str]:
    """What a good accuracy could hide: classes that are mostly missed, and a model no better than a constant."""
    sentences = []
    for name, title in ((FEDERATED, shared), (ADAPTED, "adapted model")):
        if name in found.scores and (missed := wording.missed_classes(found.scores[name], classes)):
            sentences.append(f"The {title} found only {missed}.")
    accuracy = found.accuracy
    if (
        by_accuracy
        and accuracy.shared
        and accuracy.majority
        and accuracy.shared.value <= accuracy.majority.value
    ):
        sentences.append(
            f"Always giving the commonest answer scores {accuracy.majority.value:.1%}, "
            f"which the {shared} does not beat."
        )
    return sentences


def failures_in(results: Results, found: Comparison) -> list[str]:
    """The `failures` of one of the study's comparisons."""
    plan = results.plan
    by_accuracy = plan.task.decisive_metric == "accuracy"
    return failures(found, plan.settings.classes, shared_name(results), by_accuracy=by_accuracy)


def findings(results: Results, *, by_hospital: bool) -> list[Conclusion]:
    """Whether joining paid. The task's decisive metric gives each verdict, and its detail has all the metrics."""
    own, shared = results.overall(), shared_name(results)
    if own.accuracy.shared is None:
        return []
    if own.accuracy.alone is None:
        figures = (
            f"{_title(m)} {wording.figure(getattr(own, m).shared, m, missing='withheld')}" for m in METRICS
        )
        return [Conclusion(f"The {shared}, with 95% intervals:", _sentence(", ".join(figures)))]
    whose = "this site's" if len(results.sites) == 1 else "each hospital's own"
    found = [
        _finding(results, f"Adapted, on {whose} patients", adapted=True, by_hospital=by_hospital),
        _finding(
            results,
            "Adapted, on other hospitals' patients",
            adapted=True,
            by_hospital=by_hospital,
            elsewhere=True,
        ),
        _finding(
            results, f"The {shared} as it is, on {whose} patients", adapted=False, by_hospital=by_hospital
        ),
        _noise(results) if results.plan.settings.privacy.enabled and results.exact else None,
    ]
    return [finding for finding in found if finding]


def _finding(
    results: Results, subject: str, *, adapted: bool, by_hospital: bool, elsewhere: bool = False
) -> Conclusion | None:
    found, deciding = results.overall(elsewhere=elsewhere), results.plan.task.decisive_metric

    def gain(measure: Measure) -> Estimate | None:
        return measure.adapted_gain if adapted else measure.gain

    if (verdict := verdict_on(gain(getattr(found, deciding)))) is None:
        return None
    parts = []
    for metric in METRICS:
        measure = getattr(found, metric)
        if difference := gain(measure):
            ours = wording.value_of(measure.adapted if adapted else measure.shared, metric)
            theirs = wording.value_of(measure.alone, metric)
            parts.append(f"{_title(metric)} {ours} against {theirs}, {wording.gain_of(difference, metric)}")
    hospitals = results.by_hospital(elsewhere=elsewhere).values() if by_hospital else ()
    votes = Counter(vote for each in hospitals if (vote := verdict_on(gain(getattr(each, deciding)))))
    detail = _sentence("; ".join(parts)) + _by_hospital(votes, _title(deciding))
    return Conclusion(f"{subject}: {_OUTCOMES[verdict]} in {_title(deciding)}.", detail, verdict)


def _by_hospital(votes: Counter[Verdict], metric: str) -> str:
    count = votes.total()
    if count < 2:
        return ""
    if votes["unclear"] == count:
        return f" No clear difference in {metric} at any of the {count} hospitals."
    clear = " and ".join(
        f"{verdict} at {votes[verdict]}" for verdict in ("better", "worse") if votes[verdict]
    )
    return " " + _sentence(f"{metric} is clearly {clear} of the {count} hospitals")


def _noise(results: Results) -> Conclusion:
    metric = results.plan.task.decisive_metric
    deviation = getattr(results.overall(), metric).noise
    if deviation is None:
        return Conclusion(
            "Privacy noise:", "Another run draws other noise, and these verdicts do not allow for that."
        )
    reach = (
        f"±{DEVIATIONS * deviation:.3f}" if metric == "auc" else f"±{100 * DEVIATIONS * deviation:.1f} points"
    )
    if all(each.noise is None for each in results.scored.values()):
        detail = (
            f"From one round to the next, validation accuracy strayed by about {reach}. "
            "The verdicts allow for that, but two runs can differ by more."
        )
    else:
        detail = (
            f"With other noise, the {shared_name(results)}'s {_title(metric)} would vary by about {reach}. "
            "The verdicts allow for that."
        )
    return Conclusion("Privacy noise:", detail)


def _title(metric: str) -> str:
    return "AUC" if metric == "auc" else wording.TITLES[metric].lower()


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
