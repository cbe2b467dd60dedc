"""`fedward data check`: everything that is wrong with a data set, before a study depends on it."""

import io
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw
from rich.console import Console
from rich.table import Table

from fedward_core.data.catalogue import SPLITS, Catalogue
from fedward_core.data.images import fingerprint, in_threads, read_image, read_images
from fedward_core.data.listing import some
from fedward_core.data.sources import survey_data
from fedward_core.data.survey import Problem, Survey
from fedward_core.errors import DataError
from fedward_core.files import write_atomically
from fedward_core.settings import DataSettings

_TILE, _TILES_PER_CLASS, _CAPTION, _MAX_CLASSES_ON_SHEET = 96, 10, 20, 100


def check(settings: DataSettings, *, classes: Sequence[str] = (), sheet: Path | None = None) -> int:
    """Print class counts and every problem, draw a contact sheet, and return the exit status.

    Data that cannot be listed at all, such as a table with no header, raises a DataError.
    """
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    with tempfile.TemporaryDirectory() as scratch:  # Generated tiles are all that is ever written here.
        found = survey_data(settings, classes=classes, scratch=Path(scratch))
        broken, copies, harmless = _inspect_images(found)
        problems = sorted({*found.problems, *broken, *copies})
        unread = {found.entries[problem.position].image for problem in broken}
        _print_counts(console, found.catalogue)
        for note in (*found.catalogue.notes, *harmless, *_gaps(found.catalogue)):
            console.print(_printable(f"Note: {note}"))
        if problems:
            print("\n".join(_printable(problem.text) for problem in problems))
        if sheet and _draw_sheet(found.catalogue, unread, sheet):
            console.print(_printable(f"Contact sheet: {sheet} (it shows images, so keep it on this machine)"))
    verdict = "1 problem" if len(problems) == 1 else f"{len(problems) or 'no'} problems"
    console.print(f"Checked {len(found.entries):,} images: {verdict}.")
    return 1 if problems else 0


def _inspect_images(found: Survey) -> tuple[list[Problem], list[Problem], list[str]]:
    """Images that do not decode, copies that do harm, and a note on those that do none."""
    entries = found.entries
    firsts: dict[str, int] = {}
    positions = [at for at, e in enumerate(entries) if e.image and firsts.setdefault(e.image, at) == at]
    broken: list[Problem] = []
    digests: dict[int, str] = {}

    def inspect(index: int) -> None:
        entry = entries[positions[index]]
        try:
            read_image(entry.image, 8)
            digests[positions[index]] = fingerprint(entry.image)
        except DataError as error:
            broken.append(Problem(positions[index], f"{entry.row}: {error}"))

    in_threads(inspect, len(positions))
    records = {record.image: (record.patient, record.label) for record in found.catalogue.records}
    originals: dict[str, int] = {}
    copies, repeats = [], []
    for position in sorted(digests):
        entry, first = entries[position], entries[originals.setdefault(digests[position], position)]
        if entry is first:
            continue
        # A copy under another patient or label leaks between splits, or doubles one patient's influence.
        if records.get(entry.image, entry) == records.get(first.image):
            repeats.append(entry.row)
        else:
            copies.append(Problem(position, f"{entry.row}: it is a duplicate of {first.row}. Remove one."))
    note = f"These duplicate another image of the same patient: {some(repeats)}."
    return broken, copies, [note] if repeats else []


def _gaps(catalogue: Catalogue) -> list[str]:
    present = {(record.split, record.label) for record in catalogue.records}
    gaps = {
        split: [name for label, name in enumerate(catalogue.classes) if (split, label) not in present]
        for split in SPLITS
    }
    return [f"The {split} split has no {some(names)}." for split, names in gaps.items() if names and present]


def _print_counts(console: Console, catalogue: Catalogue) -> None:
    records = catalogue.records
    if not records:
        return
    by_split = Counter((record.split, record.label) for record in records)
    patients = Counter(split for split, _ in {(record.split, record.patient) for record in records})
    table = _table("class", [*SPLITS, "all"])
    for label, name in enumerate(catalogue.classes):
        _add_row(table, name, [by_split[split, label] for split in SPLITS])
    table.add_section()
    _add_row(table, "images", [sum(record.split == split for record in records) for split in SPLITS])
    _add_row(table, "patients", [patients[split] for split in SPLITS])
    console.print(table)

    if any(record.site for record in records):
        by_site = Counter((record.site or "(none)", record.label) for record in records)
        table = _table("site", [*catalogue.classes, "all"])
        for site in sorted({site for site, _ in by_site}):
            _add_row(table, site, [by_site[site, label] for label in range(len(catalogue.classes))])
        console.print(table)


def _table(corner: str, columns: list[str]) -> Table:
    table = Table()
    table.add_column(corner, overflow="fold")
    for column in columns:
        table.add_column(_printable(column), justify="right", overflow="fold")
    return table


def _add_row(table: Table, name: str, counts: list[int]) -> None:
    table.add_row(_printable(name), *(f"{count:,}" for count in (*counts, sum(counts))))


def _printable(text: str) -> str:
    """A cell or file name must not steer the terminal, nor be more than it can show."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _draw_sheet(catalogue: Catalogue, unread: set[str], path: Path) -> bool:
    """A row of images for each class, as a model will see them. False if there is nothing to draw."""
    by_class = defaultdict(list)
    for record in catalogue.records:
        if record.image not in unread:
            by_class[record.label].append(record.image)
    shown = sorted(by_class.items())[:_MAX_CLASSES_ON_SHEET]
    if not shown:
        return False
    sheet = Image.new("RGB", (_TILES_PER_CLASS * (_TILE + 2), len(shown) * (_TILE + _CAPTION)), "white")
    for row, (label, images) in enumerate(shown):
        top = row * (_TILE + _CAPTION)
        caption = _printable(f"{catalogue.classes[label]} ({len(images):,})")
        ImageDraw.Draw(sheet).text((2, top + 3), caption, fill="black", font_size=13)
        spread = images[:: max(len(images) // _TILES_PER_CLASS, 1)][:_TILES_PER_CLASS]
        for column, tile in enumerate(read_images(spread, _TILE)):
            sheet.paste(Image.fromarray(tile), (column * (_TILE + 2) + 1, top + _CAPTION))
    content = io.BytesIO()
    sheet.save(content, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG", compress_level=1)
    try:
        write_atomically(path, content.getvalue())
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None
    return True
