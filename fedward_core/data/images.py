"""From an image's reference to its pixels, and from any case's reference to its files and fingerprint."""

import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedward_core.cores import usable_cores
from fedward_core.data.archives import archive_of, archived_pixels
from fedward_core.data.references import has_parts, name_of, parts_of, split_frame
from fedward_core.decoding import Picture, Rules, decode_array, decode_file
from fedward_core.decoding.dicom import decode_frame, read_header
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
        file, frame = split_frame(image)
        if frame is not None:
            return decode_frame(file, frame - 1, rules)
        pixels = archived_pixels(image)
        return decode_file(image, size, rules) if pixels is None else decode_array(pixels, rules)
    except Exception as error:  # Decoders raise almost anything on damaged bytes.
        raise unreadable(image, error) from None


def dicom_header(file: str) -> Any:
    """The file's DICOM header, or None if it is not DICOM."""
    try:
        return read_header(file) if archive_of(file) is None and is_dicom(file) else None
    except Exception as error:
        raise unreadable(file, error) from None


def files_of(case: str) -> list[Path]:
    """The files that hold what a reference names."""
    return [archive_of(part) or Path(split_frame(part)[0]) for part in parts_of(case)]


def fingerprint(image: str) -> str:
    """A hash of a case's content, the same wherever its files are kept and whatever they are called."""
    if has_parts(image):
        return combined_fingerprint([fingerprint(part) for part in parts_of(image)])
    try:
        file, frame = split_frame(image)
        if frame is not None:
            whole = _recent_digest(file, Path(file).stat().st_ctime_ns)
            return hashlib.sha256(f"{whole} frame {frame}".encode()).hexdigest()
        pixels = archived_pixels(image)
        if pixels is None:
            return _file_digest(image)
        return hashlib.sha256(f"{pixels.dtype.str}{pixels.shape}".encode() + pixels.tobytes()).hexdigest()
    except Exception as error:
        raise unreadable(image, error) from None


def combined_fingerprint(parts: Sequence[str]) -> str:
    """The fingerprint of a case whose files have these, in any order."""
    return parts[0] if len(parts) == 1 else hashlib.sha256(" ".join(sorted(parts)).encode()).hexdigest()


def _file_digest(path: str) -> str:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (building a Path costs as much)
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.lru_cache(maxsize=8)
def _recent_digest(path: str, _changed: int) -> str:
    """A file's frames are asked about one after another."""
    return _file_digest(path)


def unreadable(image: str, error: Exception) -> DataError:
    """The error for the user, whatever a decoder raised."""
    cause = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
    return DataError(
        f"{name_of(image)} cannot be read: {cause}. Export it again, or take it out of the data."
    )


def in_threads(work: Callable[[int], None], count: int) -> None:
    """Call `work` on 0 to `count` - 1, with no more threads than OMP_NUM_THREADS or the usable cores."""
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    threads = min(8, count // 8)
    if threads > 1:
        threads = min(threads, int(allowed) if allowed.isdecimal() else usable_cores())

    def stripe(indices: Sequence[int]) -> None:
        for index in indices:
            work(index)

    if threads <= 1:
        return stripe(range(count))
    # The first image goes alone, so that an archive is unpacked by one thread.
    work(0)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(stripe, batched(range(1, count), 8, strict=False)))
    return None
