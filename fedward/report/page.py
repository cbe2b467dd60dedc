"""Writing a study's report, from whatever the folder's owner may know."""

from pathlib import Path

from fedward.report import course, plots, survey, verdict
from fedward.report.charts import Chart
from fedward.report.html import refuse_to_overwrite, write_page
from fedward.report.results import Results
from fedward.report.tensorboard import write_scalars
from fedward.views.base import StudyView
from fedward_core.folders import RunFolder
from fedward_core.scores.exact import Answered
from fedward_core.summary import FEDERATED


def write_report(view: StudyView, out: Path | None) -> Path:
    """Write the report to `out`, or by default into the folder."""
    out = out or RunFolder(view.folder).report_file
    refuse_to_overwrite(out)
    if view.plan.settings.survey:
        return survey.write_survey(view, out)
    settings, ending, results = view.plan.settings, view.ending(), Results(view)
    shared, overall = verdict.shared_name(results), results.overall()
    scores = overall.scores.get(FEDERATED)
    events = view.events()
    shows_noised = view.owner == "simulation" and settings.privacy.enabled
    write_page(
        out,
        "report.html",
        view=view.owner,
        plan=view.plan,
        noun=view.noun,
        settings=settings,
        ending=ending,
        guarantee=ending.guarantee,
        results=results,
        shared=shared,
        overall=overall,
        noised=results.as_released(results.sites) if shows_noised else None,
        failures=lambda found: verdict.failures_in(results, found),
        findings=verdict.findings(results, by_hospital=True),
        scale=plots.scale_of(
            [*results.by_hospital().values(), *results.by_hospital(elsewhere=True).values(), overall]
        ),
        scores=scores,
        mistakes=plots.commonest_mistakes(scores, settings.classes) if scores else [],
        score_charts=_score_charts(results),
        curve_charts=plots.of_curves(results.curves),
        epsilon_charts=plots.of_epsilon(
            view.epsilon_by_round(), settings.privacy.epsilon, ending.guarantee.per_unit
        ),
        costs=course.costs(events),
        incidents=course.incidents(events),
        audit=view.audit() if view.has_ledger else None,
    )
    if settings.report.tensorboard:
        write_scalars(view, view.folder / "tensorboard")
    return out


def _score_charts(results: Results) -> list[Chart]:
    task, classes = results.plan.task, results.plan.settings.classes
    if pooled := results.pooled(results.sites):
        answered = Answered.of(task, pooled.probabilities[FEDERATED], pooled.labels, pooled.patients)
        return [*plots.of_roc(answered, classes), *plots.of_calibration(answered, classes)]
    summed, scores = results.released.summed(FEDERATED), results.overall().scores.get(FEDERATED)
    return (
        [] if summed is None or scores is None else plots.of_noised_roc(task.tally(summed), scores, classes)
    )
