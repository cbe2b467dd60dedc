"""Tables on a terminal, in which users' text stays text."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from fedward_core.text import printable


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A header of empty strings is not shown."""
    table = Table(box=box.SIMPLE, show_header=any(header))
    for title in header:
        table.add_column(printable(title), overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, highlight=False, emoji=False).print(table)
