"""`fedward data check`: everything that is wrong with a data set, before a study depends on it."""

import json
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table

from fedward.contact_sheet import TILE, draw_sheet, refuse_to_overwrite
from fedward_core.data.catalogue import SPLITS, Catalogue, Record
from fedward_core.data.images import NEWEST
from fedward_core.data.inspection import inspect_images
from fedward_core.data.problems import WHOLE, Problem, summarise
from fedward_core.data.sources import survey_data
from fedward_core.data.spelling import some
from fedward_core.data.survey import Survey
from fedward_core.errors import DataError
from fedward_core.inputs import input_for
from fedward_core.settings import DataSettings, ModelSettings
from fedward_core.text import printable


def check(
    settings: DataSettings,
    *,
    classes: Sequence[str] = (),
    task: str | None = None,
    model: ModelSettings | None = None,
    sheet: Path | None = None,
    as_json: bool = False,
) -> int:
    """Print the counts, notes and problems, draw a contact sheet, and return the exit status.

    Data that cannot be listed at all, such as a table with no header, raises a DataError. With `as_json`, that
    is the one problem in the report instead.
    """
    if sheet:
        refuse_to_overwrite(sheet)
    model = model or ModelSettings.model_validate({"decoding": NEWEST.version})
    with tempfile.TemporaryDirectory() as scratch:  # Generated tiles are all that is ever written here.
        try:
            found = survey_data(
                settings, classes=classes, task=task, input=model.chosen_input, scratch=Path(scratch)
            )
        except DataError as error:
            if not as_json:
                raise
            found = Survey([], Catalogue((), (), unit="image"), [Problem(WHOLE, "unreadable", str(error))])
        catalogue = found.catalogue
        reader = input_for(model.model_copy(update={"input": catalogue.input, "image_size": TILE}))
        sound = set(catalogue.images)
        rejected = {entry.image: entry for entry in found.entries if entry.image and entry.image not in sound}
        inspected = inspect_images(catalogue, reader.inspect_all, list(rejected.values()))
        by_class = _by_class(catalogue)
        readable = {
            name: [r.image for r in own if r.image in inspected.digests] for name, own in by_class.items()
        }
        rows = {name: images for name, images in readable.items() if images}
        if sheet and rows:
            draw_sheet(rows, reader, sheet)

    problems = sorted({problem.text: problem for problem in (*found.problems, *inspected.problems)}.values())
    notes = [*catalogue.notes, *inspected.notes, *_gaps(by_class)]
    unfound = sum(not entry.image for entry in found.entries)
    cases = len(sound) + len(rejected) + unfound
    if as_json:
        report = {
            "images": sum(map(reader.count_images, [*sound, *rejected])) + unfound,
            "cases": cases,
            "input": catalogue.input,
            "patients": found.patients,
            "unit": catalogue.unit,
            "unit_source": catalogue.unit_source,
            "task": catalogue.task,
            "classes": catalogue.classes,
            "class_counts": {name: len(by_class[name]) for name in catalogue.classes},
            "splits": {split: len(catalogue.split(split)) for split in SPLITS},
            "sites": sorted({record.site for record in catalogue.records if record.site}),
            "problems": [problem.text for problem in problems],
            "notes": notes,
        }
        print(json.dumps(report, indent=2))
    else:
        _print_counts(catalogue, by_class, reader.noun)
        lines = [*(f"Note: {note}" for note in notes), *summarise(problems)]
        if sheet and rows:
            lines.append(f"Contact sheet: {sheet} (it shows images, so keep it on this machine)")
        if catalogue.records:
            lines.append(
                f"The task is {catalogue.task}. ε holds per {catalogue.unit}, going by {catalogue.unit_source}."
            )
        verdict = "1 problem" if len(problems) == 1 else f"{len(problems) or 'no'} problems"
        print("\n".join(map(_shown, [*lines, f"Checked {cases:,} {reader.noun}s: {verdict}."])))
    return 1 if problems else 0


def _by_class(catalogue: Catalogue) -> dict[str, list[Record]]:
    """The records that show each class. With several findings, a record can be under several, or under none."""
    shown: dict[str, list[Record]] = {name: [] for name in catalogue.classes}
    names = {label: catalogue.names_of(label) for label in {record.label for record in catalogue.records}}
    for record in catalogue.records:
        for name in names[record.label] or ["(no finding)"]:
            shown.setdefault(name, []).append(record)
    return shown


def _gaps(by_class: dict[str, list[Record]]) -> list[str]:
    present = {name: {record.split for record in own} for name, own in by_class.items()}
    gaps = {split: [name for name in present if split not in present[name]] for split in SPLITS}
    return [
        f"The {split} split has no {some(names)}."
        for split, names in gaps.items()
        if names and any(present.values())
    ]


def _print_counts(catalogue: Catalogue, by_class: dict[str, list[Record]], noun: str) -> None:
    records = catalogue.records
    if not records:
        return
    one_each = list({record.patient: record for record in records}.values())
    totals = {f"{noun}s": records} | (
        {} if catalogue.unit in ("image", noun) else {f"{catalogue.unit}s": one_each}
    )
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    table = _table("class", SPLITS)
    for section in (by_class, totals):
        for name, own in section.items():
            counts = Counter(record.split for record in own)
            _add_row(table, name, [*(counts[split] for split in SPLITS), len(own)])
        table.add_section()
    console.print(table)

    if any(record.site for record in records):
        by_site = [
            Counter(record.site or "(none)" for record in own) for own in (*by_class.values(), records)
        ]
        table = _table("site", list(by_class))
        for site in sorted(by_site[-1]):
            _add_row(table, site, [counts[site] for counts in by_site])
        console.print(table)


def _table(corner: str, columns: Sequence[str]) -> Table:
    table = Table()
    table.add_column(corner, overflow="fold")
    for column in (*columns, "all"):
        table.add_column(_shown(column), justify="right", overflow="fold")
    return table


def _add_row(table: Table, name: str, counts: list[int]) -> None:
    table.add_row(_shown(name), *(f"{count:,}" for count in counts))


def _shown(text: str) -> str:
    """A cell or file name must not steer the terminal, nor be more than it can show."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).replace("\n", "\\n").encode(encoding, "backslashreplace").decode(encoding)
