"""Writing one self-contained HTML page from the templates in this package."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedward.report import charts, wording
from fedward_core.errors import StudyError
from fedward_core.files import write_atomically
from fedward_core.text import duration, size

_START = '<!doctype html>\n<meta name="generator" content="fedward">\n'

_TEMPLATES = Environment(
    loader=PackageLoader("fedward.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"duration": duration, "size": size, "percent": "{:.1%}".format, "n": "{:,.0f}".format}
_TEMPLATES.globals |= {"canvas": charts, "wording": wording, "count": wording.count}


def write_page(out: Path, template: str, **values: object) -> Path:
    """Fill in `template`. Users' text is escaped."""
    refuse_to_overwrite(out)
    write_atomically(out, _START + _TEMPLATES.get_template(template).render(**values))
    return out


def refuse_to_overwrite(path: Path) -> None:
    """An earlier page by fedward may be replaced, but no other file."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_START) - 1) == _START.rstrip().encode():
                return
    if path.exists():
        raise StudyError(f"{path} exists and is not an earlier report. Name another file.")
