"""Reading the manual, so that tests run what it shows. `python -m tests.support.manual` prints its table of keys."""

import re
from pathlib import Path

from pydantic_core import PydanticUndefined, to_json

from fedward_core.schema import OneOf, Schema, _types_in
from sim.settings import SimulationSettings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks_in(page):
    return re.findall(r"^```\w*\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def key_rows(schema=SimulationSettings, prefix=""):
    for name, field in schema.model_fields.items():
        parts = [
            part
            for part in _types_in(field.annotation)
            if isinstance(part, type) and issubclass(part, Schema)
        ]
        if parts and not field.description:
            yield from key_rows(parts[0], f"{prefix}{name}.")
            continue
        default = field.get_default(call_default_factory=True)
        shown = (
            ""
            if default in (None, PydanticUndefined)
            else "`" + to_json(default).decode().replace('"', "") + "`"
        )
        named = [name for part in field.metadata if isinstance(part, OneOf) for name in part.names]
        choices = ", ".join(
            f"`{part}`" for part in (*_types_in(field.annotation), *named) if isinstance(part, str | int)
        )
        meaning = field.description + (f" One of {choices}." if choices else "")
        yield f"| `{prefix}{name}` | {shown} | {meaning} |"


if __name__ == "__main__":
    print("\n".join(key_rows()))
