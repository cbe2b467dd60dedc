"""A survey's two tables, for the terminal and for its page."""

from dataclasses import dataclass
from pathlib import Path

from fedward.report.html import write_page
from fedward.views.base import StudyView
from fedward_core.survey_findings import Ranged, SurveyFindings
from fedward_core.terminal import print_table
from fedward_core.text import printable


@dataclass(frozen=True)
class SurveyTable:
    """A table of text, and how to read it."""

    title: str
    header: list[str]
    rows: list[list[str]]
    explanation: str


def tables_of(view: StudyView) -> list[SurveyTable]:
    """For the sites whose files are in the folder. The coordinator's has none, as it cannot open the sum."""
    findings = {
        site: found for site, folder in view.site_folders.items() if (found := SurveyFindings.load(folder))
    }
    if not findings:
        return []
    counts, unit = next(iter(findings.values())).counts, view.plan.unit or "patient"
    rows = [
        [
            name,
            _ranged(counts[index], ",.0f"),
            *(f"{found.own_counts[index]:,.0f}" for found in findings.values()),
        ]
        for index, name in enumerate(view.plan.settings.classes)
    ]
    return [
        SurveyTable(
            f"Training {unit}s of each class",
            ["Class", "All sites (95% interval)", *findings],
            rows,
            "Every member sees the noised counts for all sites. A site's own counts are exact, and only it sees them.",
        ),
        SurveyTable(
            "How unlike the others' a site's images are",
            ["Site", "Unlikeness (95% interval)", ""],
            [
                [site, _ranged(found.unlikeness, ".2f"), _reading(found.unlikeness)]
                for site, found in findings.items()
            ],
            "At 0, the site's average image looks to the model like the other sites' average. At 1, the two are as "
            "far apart as the site's typical image is from its own average. Another mix of classes counts too. "
            "The more unlike a site is, the more it may need its adapted model. Only the site sees its figure.",
        ),
    ]


def print_survey(view: StudyView) -> None:
    """Show the tables and the guarantee."""
    for table in tables_of(view):
        print(printable(table.title))
        print_table(table.header, table.rows)
        print(table.explanation, end="\n\n")
    guarantee = view.ending().guarantee
    print(" ".join(filter(None, [f"Privacy: {guarantee.short()}.", guarantee.warning])))


def write_survey(view: StudyView, out: Path) -> Path:
    """Write the survey's page."""
    values = {"plan": view.plan, "ending": view.ending(), "owner": view.owner, "tables": tables_of(view)}
    return write_page(out, "survey.html", audit=view.audit() if view.has_ledger else None, **values)


def _ranged(figure: Ranged | None, form: str) -> str:
    return f"{figure.value:{form}} ({figure.low:{form}} to {figure.high:{form}})" if figure else "unknown"


def _reading(figure: Ranged | None) -> str:
    if figure is None or (figure.low == 0 and figure.high > 0.5):
        return "Too little data to tell at this ε"
    return "They differ" if figure.low > 0 else "No clear difference"
