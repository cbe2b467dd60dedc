"""What is wrong with a data set, and how a long list of it is kept short."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fedward_core.data.listing import Entry
from fedward_core.errors import DataError

SHOWN_PER_KIND = 10
WHOLE = -1
"""The position of a problem that concerns the data as a whole."""


class Problem(NamedTuple):
    """Something that must be mended before the data can be used."""

    position: int
    """Which row it concerns, counted from 0, or `WHOLE`."""
    kind: str
    """A few words that are the same for all problems of this sort, such as `image not found`."""
    text: str
    """Where it is, what is wrong, and what to do."""


class Remarks:
    """Collects the problems and the notes that come up while `entries` are checked."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self.problems: list[Problem] = []
        self.notes: list[str] = []

    def problem(self, position: int, kind: str, text: str) -> None:
        """Record a problem with the entry at `position`, which is named in front of `text`."""
        where = "" if position == WHOLE else f"{self._entries[position].row}: "
        self.problems.append(Problem(position, kind, where + text))

    def note(self, text: str) -> None:
        """Record something that the user should know, but need not change."""
        self.notes.append(text)


def summarise(problems: Iterable[Problem], rest: str = "`data check --json` lists them all.") -> list[str]:
    """Lines for a person: the first few problems of each kind, how many more there are, and then `rest`."""
    by_kind: dict[str, list[str]] = defaultdict(list)
    for problem in sorted(problems):
        by_kind[problem.kind].append(problem.text)
    lines = []
    for kind, texts in by_kind.items():
        lines += texts[:SHOWN_PER_KIND]
        if (more := len(texts) - SHOWN_PER_KIND) > 0:
            lines.append(f"... and {more:,} more of this kind ({kind}). {rest}")
    return lines


def refuse(problems: Iterable[Problem]) -> None:
    """Raise one error that sums up `problems`, if there are any."""
    if lines := summarise(problems):
        raise DataError("\n".join(lines))
