"""Seeing an image as a study does."""

from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedward_core.data import images
from fedward_core.decoding import Rules
from fedward_core.errors import DataError
from fedward_core.settings import ModelSettings


def read_image(
    path: str | PathLike[str], size: int, *, window: tuple[float, float] | None = None
) -> NDArray[np.uint8]:
    """The uint8 array, size x size x 3, that a new study with this `model.window` would see."""
    if not isinstance(size, int | np.integer) or not 1 <= size <= 8192:
        raise DataError(f"size is {size!r}. Give a whole number of pixels from 1 to 8192.")
    model = ModelSettings.parse({"decoding": images.NEWEST.version, "window": window}, source="read_image")
    rules = Rules(model.decoding, model.window)
    return images.read_image(str(Path(path).expanduser()), int(size), rules).copy()
