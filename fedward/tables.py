"""What the commands print when they end."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fedward_core.terminal import print_table
from fedward_core.text import duration, printable

if TYPE_CHECKING:
    from contracts.audit import Audit
    from contracts.history import Version
    from fedward.views.base import StudyView


def print_results(view: StudyView) -> None:
    """How the study ended: what went wrong first, then each model's figures, the verdict and the guarantee."""
    from fedward.report import survey, verdict, wording
    from fedward.report.results import Results
    from fedward_core.scores.exact import METRICS
    from fedward_core.summary import ADAPTED, ALONE, FEDERATED

    if view.plan.settings.survey:
        survey.print_survey(view)
        return
    ending, results = view.ending(), Results(view)
    overall, shared = results.overall(), verdict.shared_name(results)
    rows = []
    if view.has_ledger:
        summary = view.summary()
        rows.append(
            (
                "Status",
                f"{summary.status} after {summary.rounds_completed} rounds, in {duration(summary.seconds)}",
            )
        )
    rows += [("Warning", text) for text in verdict.failures_in(results, overall)]
    rows.append(
        ("Privacy", " ".join(filter(None, [f"{ending.guarantee.short()}.", ending.guarantee.warning])))
    )
    if ending.weights:
        rows.append(("Weights", ", ".join(f"{name} {weight:.2f}" for name, weight in ending.weights.items())))
    print_table(["", ""], rows)
    if not overall.accuracy.shared:
        return

    titles = {ALONE: "Alone", FEDERATED: shared.capitalize(), ADAPTED: "Adapted"}
    if not results.exact and ending.weights:
        titles[ALONE] = "Own member"
    models = {title: overall.scores[name] for name, title in titles.items() if name in overall.scores}
    extra = list(overall.scores[FEDERATED].agreement)
    print_table(
        ["Test (95% interval)", *(wording.TITLES[metric] for metric in (*METRICS, *extra))],
        (
            [
                title,
                *(wording.figure(getattr(scores, metric), metric, missing="withheld") for metric in METRICS),
                *(wording.figure(scores.agreement.get(metric), metric) for metric in extra),
            ]
            for title, scores in models.items()
        ),
    )
    source = "exact, so outside the privacy guarantee" if results.exact else "as the sites released them"
    lines = [
        f"{overall.images or overall.patients:,} {'generated ' * ending.generated}test images; {source}.",
        wording.left_out(overall.scores[FEDERATED], view.plan.settings.classes),
    ]
    if overall.accuracy.alone:
        lines += [
            f.lead if f.verdict else f"{f.lead} {f.detail}"
            for f in verdict.findings(results, by_hospital=False)
        ]
    print(printable("\n".join(filter(None, lines))))


def print_versions(versions: Iterable[Version]) -> None:
    def row(version: Version) -> list[str]:
        state = "final" if version.final else "refused" if version.refused else "not final"
        state += ", pruned" if version.pruned else ""
        sites = [", ".join(names) for names in (version.contributors, version.attested_by)]
        return [version.group, str(version.round), version.digest[:12], version.parent[:12], state, *sites]

    print_table(["group", "round", "id", "parent", "state", "trained by", "attested by"], map(row, versions))


def print_audit(audit: Audit) -> None:
    for title, lines in (("Proved", audit.proved), ("Not proved", audit.limits), ("FAULTS", audit.faults)):
        if lines:
            print(printable("\n  - ".join([f"{title}:", *lines])))
    print("The audit passed." if audit.ok else "The audit FAILED.")
