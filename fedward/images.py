"""Seeing an image or a volume as a study does."""

from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedward_core.data.images import NEWEST
from fedward_core.errors import DataError
from fedward_core.inputs import SingleImage, Volume
from fedward_core.settings import ModelSettings

Window = tuple[float, float]


def read_image(path: str | PathLike[str], size: int, *, window: Window | None = None) -> NDArray[np.uint8]:
    """The uint8 array, size x size x 3, that a new study with this `model.window` would see."""
    return SingleImage(_settings(size, window, most=8192)).pixels(str(Path(path).expanduser())).copy()


def read_volume(path: str | PathLike[str], size: int, *, window: Window | None = None) -> NDArray[np.uint8]:
    """The uint8 cube, at most `size` a side, that a study makes of a file or of the folder of a series.

    Its axes run from head to foot, front to back, and the patient's right to left.
    """
    place = Path(path).expanduser()
    return Volume(_settings(size, window, most=1024)).cube(f"{place}/" if place.is_dir() else str(place))


def _settings(size: int, window: Window | None, *, most: int) -> ModelSettings:
    if not isinstance(size, int | np.integer) or not 1 <= size <= most:
        raise DataError(f"size is {size!r}. Give a whole number of pixels from 1 to {most}.")
    model = ModelSettings.parse({"decoding": NEWEST.version, "window": window}, source="The arguments")
    # Any size can be looked at, not just a model's.
    return model.model_copy(update={"image_size": int(size)})
