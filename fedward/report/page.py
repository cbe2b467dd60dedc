"""Writing the report's one HTML file, from whatever the folder's owner may know."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from clients.results import Outcome
from fedward.report import charts, course, plots
from fedward.report.comparison import most_classes_show
from fedward.report.guarantee import guarantee
from fedward.report.results import Results
from fedward.report.tensorboard import write_scalars
from fedward.run import Run
from fedward_core.data.catalogue import Catalogue
from fedward_core.errors import StudyError
from fedward_core.files import write_atomically
from fedward_core.summary import ALONE, BALANCED, FEDERATED
from fedward_core.text import duration, size

_START = '<!doctype html>\n<meta name="generator" content="fedward">\n'


@dataclass(frozen=True)
class Ending:
    """How the study ended: by its summary or, in a home, by what the site saw become final."""

    finished: bool
    error: str | None
    epsilon: float | None
    models: dict[str, str]
    weights: dict[str, float]
    generated: bool


def write_report(run: Run, out: Path) -> Path:
    _refuse_to_overwrite(out)
    write_atomically(out, _START + _render(run))
    if run.plan.settings.report.tensorboard:
        write_scalars(run, run.folder / "tensorboard")
    return out


def _render(run: Run) -> str:
    plan, results = run.plan, Results.of(run)
    settings = plan.settings
    ending = _seen_by_site(run) if run.is_home else _summarised(run)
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
        view="site" if run.is_home else "simulation" if run.is_simulation else "coordinator",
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
        guarantee=guarantee(settings.privacy, ending.epsilon, settings.privacy.delta),
        exact=exact,
        noised=noised,
        scores=scores,
        auc_interval=results.auc_interval(),
        mistakes=plots.commonest_mistakes(scores, settings.classes) if scores else [],
        score_charts=plots.of_scores(scores, settings.classes) if scores else [],
        curve_charts=plots.of_curves(run.curves()),
        epsilon_charts=plots.of_epsilon(course.epsilon_by_round(run), settings.privacy.epsilon),
        costs=course.costs(run.events()),
        audit=None if run.is_home else run.audit(),
    )


def _summarised(run: Run) -> Ending:
    summary = run.summary
    return Ending(
        finished=summary.status == "completed",
        error=summary.error,
        epsilon=summary.privacy.epsilon,
        models=summary.models,
        weights=summary.ensemble.weights if summary.ensemble else {},
        generated=summary.generated_data,
    )


def _seen_by_site(run: Run) -> Ending:
    plan, folder = run.plan, run.home.study_folder(run.plan.study_id)
    outcome, spent = Outcome.load(folder), run.home.budget.spent().get(plan.study_id, (0.0, 0.0))[0]
    weighted = outcome if plan.settings.kind == "ensemble" else None
    return Ending(
        finished=outcome is not None,
        error=None,
        epsilon=spent if plan.settings.privacy.enabled else None,
        models=outcome.models if outcome else {},
        weights=dict(zip(weighted.models, weighted.weights, strict=True)) if weighted else {},
        generated=Catalogue.load(folder / "catalogue.json").generated,
    )


def _refuse_to_overwrite(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_START) - 1) == _START.rstrip().encode():
                return
    if path.exists():
        raise StudyError(f"{path} exists and is not an earlier report. Name another file.")
