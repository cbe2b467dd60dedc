"""Writing the report's one HTML file, from whatever the folder's owner may know."""

from collections import Counter
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedward.report import charts, course, plots
from fedward.report.comparison import most_classes_show
from fedward.report.results import Results
from fedward.report.tensorboard import write_scalars
from fedward.views.base import StudyView
from fedward_core.errors import StudyError
from fedward_core.files import write_atomically
from fedward_core.folders import RunFolder
from fedward_core.summary import ALONE, BALANCED, FEDERATED
from fedward_core.text import duration, size

_START = '<!doctype html>\n<meta name="generator" content="fedward">\n'


def write_report(view: StudyView, out: Path | None) -> Path:
    """Write the report to `out`, or by default into the folder."""
    out = out or RunFolder(view.folder).report_file
    _refuse_to_overwrite(out)
    write_atomically(out, _START + _render(view))
    if view.plan.settings.report.tensorboard:
        write_scalars(view, view.folder / "tensorboard")
    return out


def _render(view: StudyView) -> str:
    plan, results = view.plan, Results.of(view)
    settings = plan.settings
    ending = view.ending()
    comparisons = results.by_hospital()
    exact = {name: results.exact_scores(name) for name in (FEDERATED, BALANCED, ALONE)}
    noised = {name: results.noised_scores(name) for name in (FEDERATED, BALANCED, ALONE)}
    scores = (exact if results.exact else noised)[FEDERATED]
    environment = Environment(
        loader=PackageLoader("fedward.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": duration,
        "size": size,
        "percent": "{:.1%}".format,
        "n": "{:,.0f}".format,
    }
    environment.globals |= {"canvas": charts, "most_classes_show": most_classes_show}
    return environment.get_template("report.html").render(
        view=view.owner,
        plan=plan,
        settings=settings,
        ending=ending,
        results=results,
        overall=results.overall(),
        comparisons=comparisons,
        verdicts={
            metric: Counter(getattr(comparison, metric).verdict for comparison in comparisons.values())
            for metric in ("accuracy", "balanced_accuracy")
        },
        guarantee=ending.guarantee,
        exact=exact,
        noised=noised,
        scores=scores,
        auc_interval=results.auc_interval(),
        mistakes=plots.commonest_mistakes(scores, settings.classes) if scores else [],
        score_charts=plots.of_scores(scores, settings.classes) if scores else [],
        curve_charts=plots.of_curves(view.curves()),
        epsilon_charts=plots.of_epsilon(view.epsilon_by_round(), settings.privacy.epsilon),
        costs=course.costs(view.events()),
        audit=view.audit() if view.has_ledger else None,
    )


def _refuse_to_overwrite(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_START) - 1) == _START.rstrip().encode():
                return
    if path.exists():
        raise StudyError(f"{path} exists and is not an earlier report. Name another file.")
