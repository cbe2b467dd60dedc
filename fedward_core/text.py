"""Users' text and figures, made fit for a terminal, a spreadsheet or Markdown."""


def printable(text: str) -> str:
    """A name or a cell must not steer the terminal."""
    return "".join(
        letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text
    )


def as_cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    """A number of bytes."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= 0.9995 * scale:
            return f"{count / scale:.3g} {unit}"
    return f"{count:.0f} B"


def as_markdown(text: str) -> str:
    """A name must not become a link, an image, a tag or another table cell."""
    return "".join(
        f"\\{letter}" if letter in "\\`*_[]<>|#&!~:$" else letter for letter in " ".join(text.split())
    )
