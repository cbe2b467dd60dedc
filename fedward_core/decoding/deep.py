"""Pictures of more than 8 bits a sample. Pillow drops the low bits of colour and ignores a TIFF's polarity."""

from typing import BinaryIO

import numpy as np
from PIL import Image

from .levels import Values, stretch, to_eight_bits
from .picture import Picture, Rules, flatten, refuse_oversize

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = TIFF_PHOTOMETRICS = (0, 1, 2)
STACK = "it is a stack of pages or channels, not one picture (save each as a file, and list them as one case)"


def from_samples(values: Values, rules: Rules, *, inverted: bool = False) -> Image.Image:
    """From height x width, or height x width x channels: grey or RGB, and then perhaps opacity."""
    samples = values.reshape(*values.shape[:2], -1)
    channels = samples.shape[2]
    shown = to_eight_bits(samples[..., :3] if channels > 2 else samples[..., 0], rules.window)
    if inverted:
        shown = 255 - shown
    if channels in (2, 4):
        shown = np.dstack([shown, stretch(samples[..., -1], 0, _opaque(samples[..., -1]))])
    return flatten(Image.fromarray(shown))


def decode_png(file: BinaryIO, rules: Rules) -> Image.Image:
    """A PNG with 16 bits in each of several channels."""
    from imagecodecs import png_decode

    file.seek(0)
    return from_samples(png_decode(file.read()), rules)


def decode_tiff(file: BinaryIO, rules: Rules) -> Picture:
    """A grey or RGB TIFF of any depth, number type, byte order and compression."""
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        refuse_oversize(page.imagewidth, page.imagelength)
        if page.photometric not in TIFF_PHOTOMETRICS:
            raise ValueError("it is a TIFF whose colours are neither grey nor RGB")
        colours = 3 if page.photometric == _RGB else 1
        has_alpha = any(page.extrasamples[:1])
        several = any(other.shape == page.shape for other in tiff.pages[1:2]) or page.imagedepth > 1
        if several or page.samplesperpixel > colours + (has_alpha or colours == 3):
            raise ValueError(STACK)
        values = page.asarray(maxworkers=1)
        orientation = page.tags.valueof("Orientation", 1)
    if "S" in page.axes:
        values = np.moveaxis(values, page.axes.index("S"), -1)[..., : colours + has_alpha]
    if page.bitspersample % 8 and not (rules.window and page.bitspersample > 8):
        values = stretch(values, 0, 2**page.bitspersample - 1)  # Packed samples do say what is white.
    return Picture(from_samples(values, rules, inverted=page.photometric == _WHITE_IS_ZERO), orientation)


def _opaque(alpha: Values) -> float:
    """Opacity is on as many bits as the colours, which the file may not state."""
    return float(alpha.max()) or 1
