"""The contact sheet of `fedward data check`: a row of examples for each class, as a model will see them."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageDraw

from fedward_core.errors import DataError
from fedward_core.files import write_atomically
from fedward_core.inputs import Input
from fedward_core.text import printable

TILE = 96
_TILES_PER_ROW = 10
_CAPTION = 20
_MAX_ROWS = 100
_WIDTH = _TILES_PER_ROW * (TILE + 2)
_ROW_HEIGHT = TILE + _CAPTION


def refuse_to_overwrite(path: Path) -> None:
    """An earlier sheet, known by its size, may be replaced. A table or an image named by mistake may not."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
        if image.width == _WIDTH and image.height % _ROW_HEIGHT == 0:
            return
    if path.exists():
        raise DataError(f"{path} exists and is not an earlier contact sheet. Name another file with --sheet.")


def draw_sheet(rows: Mapping[str, Sequence[str]], reader: Input, path: Path) -> None:
    """Write the sheet. `rows` has each class's cases, and `reader` must give previews of `TILE` pixels."""
    shown = list(rows.items())[:_MAX_ROWS]
    sheet = Image.new("RGB", (_WIDTH, len(shown) * _ROW_HEIGHT), "white")
    for row, (name, cases) in enumerate(shown):
        top = row * _ROW_HEIGHT
        caption = " ".join(printable(f"{name} ({len(cases):,})").split())
        ImageDraw.Draw(sheet).text((2, top + 3), caption, fill="black", font_size=13)
        spread = cases[:: max(len(cases) // _TILES_PER_ROW, 1)][:_TILES_PER_ROW]
        for column, case in enumerate(spread):
            sheet.paste(Image.fromarray(reader.preview(case)), (column * (TILE + 2) + 1, top + _CAPTION))
    content = io.BytesIO()
    sheet.save(content, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG", compress_level=1)
    try:
        write_atomically(path, content.getvalue(), durable=False)
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None
