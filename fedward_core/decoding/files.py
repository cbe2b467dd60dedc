"""Choosing the decoder for a file or an array."""

from os import PathLike
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from . import deep, dicom, version_1
from .formats import DICOM_SUFFIXES, HEAD_BYTES, NIFTI_SUFFIXES, SLIDE_SUFFIXES, is_dicom_head
from .levels import Values
from .picture import Picture, Rules, flatten, refuse_oversize

# Pillow knows dozens of formats, one of which runs Ghostscript. Only these are let in.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
# A JPEG is decoded at reduced scale only while it stays this many times larger than what is asked for.
_DRAFT_MARGIN = 2


def read_picture(path: str | PathLike[str], size: int, rules: Rules) -> NDArray[np.uint8]:
    """The image in a file, upright and squashed to size x size x 3."""
    return decode_file(str(path), size, rules).square(size).copy()


def decode_file(path: str, size: int, rules: Rules) -> Picture:
    """Decode all of a file, finely enough for a square of this `size`. Damaged bytes may raise anything."""
    name = path.lower()
    if name.endswith(SLIDE_SUFFIXES):
        raise ValueError("it is a whole-slide file, which fedward does not read (cut it into tiles)")
    if name.endswith(NIFTI_SUFFIXES):
        raise ValueError("it is a NIfTI volume, not a single image (see model.input)")
    with Path(path).open("rb") as file:
        head = file.read(HEAD_BYTES)
        file.seek(0)
        if not is_dicom_head(head):
            try:
                return _decode_picture(file, head, size, rules)
            except UnidentifiedImageError:
                if head.startswith((b"II", b"MM")):  # Pillow knows only some of TIFF's number types.
                    return deep.decode_tiff(file, rules)
                if not name.endswith(DICOM_SUFFIXES):
                    raise ValueError(f"it is not {', '.join(_FORMATS)} or DICOM") from None
    return dicom.decode(path, rules)


def decode_array(values: Values, rules: Rules) -> Picture:
    """From height x width, or height x width x 1 to 4 channels."""
    if values.ndim < 2 or values.shape[2:] not in ((), (1,), (2,), (3,), (4,)):
        raise ValueError(f"it has the shape {values.shape}, so it is not a single image")
    refuse_oversize(values.shape[1], values.shape[0])
    if rules.version == 1:
        return Picture(flatten(version_1.from_array(values)))
    return Picture(deep.from_samples(values, rules))


def _decode_picture(file: BinaryIO, head: bytes, size: int, rules: Rules) -> Picture:
    with Image.open(file, formats=_FORMATS) as image:
        refuse_oversize(*image.size)
        if image.format == "TIFF" or (image.format in ("PNG", "WEBP") and rules.version > 1):
            _refuse_stack(image)
        if rules.version > 1 and _is_deep_tiff(image):
            return deep.decode_tiff(file, rules)
        if rules.version > 1 and image.format == "PNG" and head[24] == 16 and image.mode != "I;16":
            return Picture(deep.decode_png(file, rules), _orientation(image))
        drafted = image.draft(None, (_DRAFT_MARGIN * size, _DRAFT_MARGIN * size))
        # Loading comes first: Pillow turns a TIFF upright itself, and then forgets its orientation.
        image.load()
        flat = decode_array(np.asarray(image), rules).image if image.mode[0] in "IF" else flatten(image)
        return Picture(flat, _orientation(image), drafted[1] if drafted else None)


def _is_deep_tiff(image: Image.Image) -> bool:
    tags = getattr(image, "tag_v2", {})
    is_signed = 2 in tags.get(ExifTags.Base.SampleFormat, ())
    is_deep = max(tags.get(ExifTags.Base.BitsPerSample, (1,))) > 8
    is_grey_or_rgb = tags.get(ExifTags.Base.PhotometricInterpretation) in deep.TIFF_PHOTOMETRICS
    return (is_deep or is_signed) and is_grey_or_rgb


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _refuse_stack(image: Image.Image) -> None:
    """Smaller pages are thumbnails. A page of the same size is a slice or channel that would be lost."""
    if getattr(image, "is_animated", False):
        first = image.size
        image.seek(1)
        if image.size == first:
            raise ValueError(deep.STACK)
        image.seek(0)
