"""What a source says about its images, in its own words, before anything is checked."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from fedward_core.unit import Unit

MAX_IMAGES = 5_000_000

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)


class Owner(NamedTuple):
    """The patient, lesion or case that an image belongs to."""

    id: str
    unit: Unit
    source: str
    """Where the id stands, such as `the column "MRN"`. It is shown on the approval page."""


class Fault(NamedTuple):
    """What a source already knows to be wrong with an entry. It becomes a `Problem`."""

    kind: str
    text: str


@dataclass(slots=True)
class Entry:
    """One row of a table, or one file in a folder."""

    row: str
    """Where the user finds it."""
    image: str
    """An absolute reference, or empty if there is none to be had."""
    name: str
    """What the image is called, in a way that survives moving its folder."""
    label: str
    owner: Owner | None = None
    """The id that the source states. It outranks an id in the image's own header."""
    fallback: Owner | None = None
    """A narrower or less certain id, for when nothing else names the patient."""
    site: str = ""
    split: str = ""
    fault: Fault | None = None
    cells: tuple[str, ...] = ()
    """Its whole row, if it came from a table."""
    case: str = ""
    """The id that it shares with the other images of its case, if the table has a column for that."""


@dataclass(frozen=True)
class Listing:
    """All the entries of one source."""

    entries: list[Entry]
    classes: tuple[str, ...] = ()
    """The source's own order of classes, if it has one."""
    notes: tuple[str, ...] = ()
    header: tuple[str, ...] = ()
    """The names of each entry's `cells`."""
    class_columns: dict[str, int] = field(default_factory=dict)
    """Where there is a column for each class in place of a label: each one's place among the `cells`."""
    label_header: str = ""
    """The column that each entry's `label` came from."""
    task: str | None = None
    """The task, if the source states it."""
    lacks: tuple[Split, ...] = ()
    """Splits for which the layout has no place at all, such as `val` beside `train` and `test` folders."""
