"""What goes into decoding besides the file, and what comes out."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

MAX_PIXELS = 80_000_000

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Rules:
    """The plan's part in decoding."""

    version: int = 2
    """Add a version whenever some file's pixels would change, since a model needs those it was trained on."""
    window: tuple[float, float] | None = None
    """The centre and width of the values to show, for grey images of more than 8 bits."""


@dataclass(frozen=True)
class Picture:
    """A decoded image, before it is resized."""

    image: Image.Image
    """In mode L or RGB."""
    orientation: int = 1
    """The EXIF orientation that is still to be applied."""
    box: tuple[int, int, float, float] | None = None
    """The part of a JPEG decoded at a reduced scale that holds the picture."""
    doubt: str = ""
    """Where the file contradicts itself, how it was read."""

    def square(self, size: int) -> NDArray[np.uint8]:
        """Upright and squashed to size x size x 3. The array is read-only."""
        square = self.image.resize((size, size), Image.Resampling.BILINEAR, self.box)
        if self.orientation in _UPRIGHT:
            square = square.transpose(_UPRIGHT[self.orientation])
        return np.broadcast_to(np.asarray(square).reshape(size, size, -1), (size, size, 3))


def refuse_oversize(width: int, height: int) -> None:
    """Call it with the size in a file's header, before any memory is taken."""
    if width * height > MAX_PIXELS:
        raise ValueError(
            f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels (cut a whole slide into tiles)"
        )


def flatten(image: Image.Image) -> Image.Image:
    """An 8-bit image in mode L or RGB. What is transparent becomes white, like a slide's background."""
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(backdrop, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
