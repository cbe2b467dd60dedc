"""From an image's reference to its pixels. A reference is a file's path, or names an array in an `.npz`."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedward_core.data.archives import archive_of, archived_pixels
from fedward_core.decoding import Picture, Rules, decode_array, decode_file
from fedward_core.decoding.formats import PICTURE_SUFFIXES, is_dicom, is_image
from fedward_core.errors import DataError

__all__ = ["PICTURE_SUFFIXES", "is_dicom", "is_image"]

NEWEST = Rules()
"""How a new study decodes images, unless its plan sets a window."""


def read_images(images: Sequence[str], size: int, rules: Rules = NEWEST) -> NDArray[np.uint8]:
    """The images, upright and squashed to squares, as N x size x size x RGB."""
    batch = np.empty((len(images), size, size, 3), dtype=np.uint8)

    def fill(index: int) -> None:
        batch[index] = read_image(images[index], size, rules)

    in_threads(fill, len(images))
    return batch


def read_image(image: str, size: int, rules: Rules = NEWEST) -> NDArray[np.uint8]:
    """One image as size x size x 3. The array may be read-only."""
    try:
        pixels = archived_pixels(image)
        if (
            pixels is not None
            and pixels.dtype == np.uint8
            and pixels.shape in ((size, size), (size, size, 3))
        ):
            return np.broadcast_to(pixels.reshape(size, size, -1), (size, size, 3))
    except Exception as error:
        raise unreadable(image, error) from None
    return decode_image(image, size, rules).square(size)


def decode_image(image: str, size: int, rules: Rules) -> Picture:
    """The whole of one image, finely enough for a square of this `size`."""
    try:
        pixels = archived_pixels(image)
        return decode_file(image, size, rules) if pixels is None else decode_array(pixels, rules)
    except Exception as error:  # Decoders raise almost anything on damaged bytes.
        raise unreadable(image, error) from None


def files_of(image: str) -> list[Path]:
    """The files that hold what a reference names."""
    return [archive_of(image) or Path(image)]


def fingerprint(image: str) -> str:
    """A hash of the image's content, the same wherever it is kept and whatever it is called."""
    try:
        pixels = archived_pixels(image)
        if pixels is None:
            with open(image, "rb", buffering=0) as file:  # noqa: PTH123 (building a Path costs as much)
                return hashlib.file_digest(file, "sha256").hexdigest()
        return hashlib.sha256(f"{pixels.dtype.str}{pixels.shape}".encode() + pixels.tobytes()).hexdigest()
    except Exception as error:
        raise unreadable(image, error) from None


def unreadable(image: str, error: Exception) -> DataError:
    """The error for the user, whatever a decoder raised."""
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
