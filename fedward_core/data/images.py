"""From an image's reference to its pixels."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from fedward_core.data import dicom
from fedward_core.data.archives import archived_pixels
from fedward_core.data.pixels import flatten, from_array, refuse_oversize
from fedward_core.errors import DataError

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp")
# Pillow knows dozens of formats, one of which runs Ghostscript. Only these are let in.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
# A JPEG is decoded at reduced scale only while it stays this many times larger than what is asked for.
_DRAFT_MARGIN = 2
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_images(images: Sequence[str], size: int) -> NDArray[np.uint8]:
    """The images, upright and squashed to squares, as N x size x size x RGB."""
    batch = np.empty((len(images), size, size, 3), dtype=np.uint8)

    def fill(index: int) -> None:
        batch[index] = read_image(images[index], size)

    in_threads(fill, len(images))
    return batch


def read_image(image: str, size: int) -> NDArray[np.uint8]:
    """One image as size x size x 3, or x 1 if it is grey."""
    try:
        return _decode(image, size).reshape(size, size, -1)
    except Exception as error:  # Decoders raise almost anything on damaged bytes.
        raise unreadable(image, error) from None


def fingerprint(image: str) -> str:
    """A hash of the image's content, the same wherever it is kept and whatever it is called."""
    try:
        pixels = archived_pixels(image)
        if pixels is None:
            with Path(image).open("rb", buffering=0) as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        return hashlib.sha256(f"{pixels.dtype.str}{pixels.shape}".encode() + pixels.tobytes()).hexdigest()
    except Exception as error:
        raise unreadable(image, error) from None


def unreadable(image: str, error: Exception) -> DataError:
    if isinstance(error, UnidentifiedImageError):
        cause = f"it is not {', '.join(_FORMATS)} or DICOM"
    else:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
    return DataError(f"{image} cannot be read: {cause}. Export it again, or take it out of the data.")


def in_threads(work: Callable[[int], None], count: int) -> None:
    """Call `work` on 0 to `count` - 1, with no more threads than OMP_NUM_THREADS allows."""
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    threads = min(int(allowed) if allowed.isdecimal() else os.cpu_count() or 1, 8, count // 8)

    def stripe(indices: range) -> None:
        for index in indices:
            work(index)

    if threads <= 1:
        return stripe(range(count))
    # The first image goes alone, so that an archive is unpacked by one thread.
    work(0)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(stripe, (range(start, min(start + 8, count)) for start in range(1, count, 8))))
    return None


def is_dicom(image: str) -> bool:
    name = image.lower()
    return not name.endswith(PICTURE_SUFFIXES) and (
        name.endswith(dicom.SUFFIXES) or dicom.has_dicom_mark(image)
    )


def _decode(image: str, size: int) -> NDArray[np.uint8]:
    pixels = archived_pixels(image)
    if pixels is not None:
        if pixels.dtype == np.uint8 and pixels.shape in ((size, size), (size, size, 3)):
            return np.asarray(pixels, dtype=np.uint8)
        refuse_oversize(pixels.shape[1], pixels.shape[0])
        return np.asarray(_square(from_array(pixels), size))
    if is_dicom(image):
        return np.asarray(_square(dicom.decode(image), size))
    with Image.open(image, formats=_FORMATS) as picture:
        refuse_oversize(*picture.size)
        if picture.format == "TIFF":
            _refuse_stack(picture)
        drafted = picture.draft(None, (_DRAFT_MARGIN * size, _DRAFT_MARGIN * size))
        # Loading comes first: Pillow turns a TIFF upright itself, and then forgets its orientation.
        picture.load()
        square = _square(picture, size, drafted[1] if drafted else None)
        turn = _UPRIGHT.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
        return np.asarray(square if turn is None else square.transpose(turn))


def _square(picture: Image.Image, size: int, box: tuple[int, int, float, float] | None = None) -> Image.Image:
    return flatten(picture).resize((size, size), Image.Resampling.BILINEAR, box)


def _refuse_stack(picture: Image.Image) -> None:
    """Smaller pages are thumbnails. A page of the same size is a slice or channel that would be lost."""
    if getattr(picture, "is_animated", False):
        first = picture.size
        picture.seek(1)
        if picture.size == first:
            raise ValueError("it is a stack of pages, and fedward reads single images")
        picture.seek(0)
