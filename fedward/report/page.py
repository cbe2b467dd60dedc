"""Writing the report's one HTML file."""

from pathlib import Path

from jinja2 import Environment

from fedward.run import Run
from fedward_core.errors import StudyError
from fedward_core.files import write_atomically

_START = '<!doctype html>\n<meta name="generator" content="fedward">'
_BODY = '<meta charset="utf-8"><title>{{ name }}</title><h1>{{ name }}</h1><pre>{{ summary }}</pre>'


def write_report(run: Run, out: Path) -> Path:
    _refuse_to_overwrite(out)
    summary = "" if run.is_home else run.summary.model_dump_json(indent=2)
    body = (
        Environment(autoescape=True).from_string(_BODY).render(name=run.plan.settings.name, summary=summary)
    )
    write_atomically(out, _START + body)
    return out


def _refuse_to_overwrite(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_START)) == _START.encode():
                return
    if path.exists():
        raise StudyError(f"{path} exists and is not an earlier report. Name another file.")
