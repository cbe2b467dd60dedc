"""What a source says about its images, in its own words, before anything is checked."""

import re
import unicodedata
from dataclasses import dataclass

MAX_IMAGES = 5_000_000

_DRESSED_NUMBER = re.compile(r"(\d+|[1-9]\d{0,2}(?:[,. ]\d{3})+)(?:[.,]00?)?")
_INVISIBLE = str.maketrans("", "", "\u00ad\u200b\u200e\u200f\u202a\u202c\u2060\ufeff")
_TYPOGRAPHY = str.maketrans("‘’‐–—−", "''----")


@dataclass(slots=True)
class Entry:
    row: str
    """Where the user finds it."""
    image: str
    """An absolute reference, or empty if there is none to be had."""
    name: str
    """What the image is called, in a way that survives moving its folder."""
    label: str
    patient: str = ""
    site: str = ""
    split: str = ""
    fault: str = ""
    """What the source already knows to be wrong with it."""
    cells: tuple[str, ...] = ()
    """Its whole row, if it came from a table."""


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    classes: tuple[str, ...] = ()
    """The source's own order of classes, if it has one."""
    notes: tuple[str, ...] = ()
    header: tuple[str, ...] = ()
    """The names of each entry's `cells`."""
    patient_header: str = ""
    """The column that each entry's `patient` came from."""


def tidy(text: str) -> str:
    """`text` without stray spaces or invisible marks, and with accents composed."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_INVISIBLE)
    return " ".join(text.split())


def fold(text: str) -> str:
    """A key that is the same for spellings that differ only in case, spacing or typography."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    return tidy(text).casefold()


def plain_number(text: str) -> str:
    """Undo what data frames and spreadsheets do to whole numbers: 2.0 is 2, and 1,000 is 1000."""
    match = _DRESSED_NUMBER.fullmatch(text)
    return re.sub("[,. ]", "", match[1]) if match else text


def some(names: list[str]) -> str:
    """The first few of `names`, for a message."""
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")
