"""A study's results in short, as `simulate` and `report` print them when they end."""

from itertools import batched

from fedward.report import survey, verdict, wording
from fedward.report.comparison import Comparison
from fedward.report.results import Results
from fedward.views.base import Ending, StudyView
from fedward_core.scores.exact import METRICS
from fedward_core.scores.sheet import Scores
from fedward_core.summary import ADAPTED, ALONE, FEDERATED
from fedward_core.terminal import print_table
from fedward_core.text import duration, printable


def print_results(view: StudyView) -> None:
    """How the study ended: what went wrong and the guarantee first, then each model's figures and the verdicts."""
    if view.plan.settings.survey:
        survey.print_survey(view)
        return
    ending, results = view.ending(), Results(view)
    overall = results.overall()
    _print_status(view, ending, verdict.failures_in(results, overall))
    if not overall.accuracy.shared:
        return

    titles = {ALONE: "Alone", FEDERATED: verdict.shared_name(results).capitalize(), ADAPTED: "Adapted"}
    if not results.exact and ending.weights:
        titles[ALONE] = "Own member"
    models = {title: overall.scores[name] for name, title in titles.items() if name in overall.scores}
    for shown in batched(
        (*METRICS, *overall.scores[FEDERATED].agreement), wording.METRICS_PER_TABLE, strict=False
    ):
        print_table(
            ["Test (95% interval)", *(wording.TITLES[metric] for metric in shown)],
            ([title, *(_figure(scores, metric) for metric in shown)] for title, scores in models.items()),
        )
    lines = [
        _tested_on(view, ending, overall),
        wording.left_out(overall.scores[FEDERATED], view.plan.settings.classes),
    ]
    if overall.accuracy.alone:
        findings = verdict.findings(results, by_hospital=False)
        lines += [each.lead if each.verdict else f"{each.lead} {each.detail}" for each in findings]
    print(printable("\n".join(filter(None, lines))))


def _print_status(view: StudyView, ending: Ending, failures: list[str]) -> None:
    rows = []
    if view.has_ledger:
        summary = view.summary()
        rounds = wording.count(summary.rounds_completed, "round")
        rows.append(("Status", f"{summary.status} after {rounds}, in {duration(summary.seconds)}"))
    rows += [("Warning", text) for text in failures]
    guarantee = ending.guarantee
    rows.append(("Privacy", " ".join(filter(None, [f"{guarantee.short()}.", guarantee.warning]))))
    if ending.weights:
        weights = ", ".join(f"{name} {weight:.2f}" for name, weight in ending.weights.items())
        rows.append(("Weights", f"{weights}, then routed for each image" if view.plan.is_routed else weights))
    print_table(["", ""], rows)


def _figure(scores: Scores, metric: str) -> str:
    if metric in METRICS:
        return wording.figure(getattr(scores, metric), metric, missing="withheld")
    return wording.figure(scores.agreement.get(metric), metric)


def _tested_on(view: StudyView, ending: Ending, overall: Comparison) -> str:
    test = f"{'generated ' * ending.generated}test"
    if overall.images is not None:
        return f"{wording.count(overall.images, f'{test} {view.noun}')}; exact, so outside the privacy guarantee."
    if view.plan.settings.privacy.enabled:  # Noised counts weigh each unit as 1, however many images it has.
        tested = "About " + wording.count(overall.patients, f"{test} {ending.guarantee.unit or 'patient'}")
    else:
        tested = wording.count(overall.patients, f"{test} {view.noun}")
    return f"{tested}; as the sites released them."
