"""Any depth or colour mode, brought to 8-bit grey or RGB."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

MAX_PIXELS = 80_000_000


def refuse_oversize(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")


def stretch(values: NDArray[np.generic], black: float, white: float) -> NDArray[np.uint8]:
    """Map `black` to 0 and `white` to 255."""
    scaled = (values.astype(np.float32) - np.float32(black)) * np.float32(255 / ((white - black) or 1))
    if not np.isfinite(scaled).all():
        raise ValueError("some pixels are not finite numbers")
    return scaled.clip(0, 255).round().astype(np.uint8)


def from_array(values: NDArray[np.generic]) -> Image.Image:
    if values.dtype != np.uint8:
        # Cameras store 12 bits in 16 without saying so. Fixed ranges keep images comparable with each other.
        low, high = float(values.min()), float(values.max())
        whites = (1, 255, 4095, 65535) if values.dtype.kind in "fb" else (255, 4095, 65535)
        white = next((white for white in whites if low >= 0 and high <= white), None)
        values = stretch(values, 0, white) if white else stretch(values, low, high)
    return Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)


def flatten(image: Image.Image) -> Image.Image:
    """`image` in mode L or RGB. What is transparent becomes white, like a slide's background."""
    if image.mode.startswith(("I", "F")):
        return from_array(np.asarray(image))
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(backdrop, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
