"""Reading a whole case in one call, as an exported model does."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from . import dicom
from .files import read_picture
from .formats import is_dicom, is_image, is_stray
from .levels import Values
from .picture import Rules
from .volumes import read_volume, volume_from_array

Files = str | PathLike[str] | Sequence[str | PathLike[str]]
"""A file, a folder of them, or a list of them."""


def read_pictures(case: Files, size: int, rules: Rules) -> NDArray[np.uint8]:
    """Every image and frame of a case, as N x size x size x 3."""
    pictures = []
    for path in _paths_of(case):
        if is_dicom(path):
            dataset = dicom.open_dataset(path)
            frames = range(dicom.frame_count(dataset))
            pictures += [dicom.picture_of(dataset, frame, rules).square(size) for frame in frames]
        else:
            pictures.append(read_picture(path, size, rules))
    return np.stack(pictures)


def read_cube(case: Files | Values, size: int, rules: Rules) -> NDArray[np.uint8]:
    """A volume's files, or its array of slices, as an upright cube of at most `size` a side."""
    if isinstance(case, np.ndarray):
        return volume_from_array(case, size, rules)
    return read_volume(_paths_of(case), size, rules)


def _paths_of(case: Files) -> list[str]:
    if not isinstance(case, str | PathLike):
        return list(map(str, case))
    if not Path(case).is_dir():
        return [str(case)]
    kept = (path for path in Path(case).rglob("*") if not any(map(is_stray, path.relative_to(case).parts)))
    return [str(path) for path in sorted(kept) if not path.is_dir() and is_image(str(path))]
