"""The images and arrays by which a volume's cube is given to a network."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .picture import Picture

Grey = NDArray[np.uint8]


def views_of(cube: Grey, size: int, slices: int) -> Iterator[Grey]:
    """For a 2D backbone: nine projections, and `slices` evenly spaced slices across each axis.

    A projection is the mean along an axis or a diagonal between two, scaled to its own maximum.
    """
    for axis in range(3):
        planes = np.ascontiguousarray(np.moveaxis(cube, axis, 0))
        for sums in (planes.sum(0, np.uint32), _diagonal(planes), _diagonal(planes[:, ::-1])):
            yield _square(_to_own_maximum(sums), size)
        for place in _slice_places(planes, slices):
            yield _square(planes[place], size)


def as_colours(cube: Grey, size: int) -> Grey:
    """For a 2D network that is trained: the projections along the three axes, as red, green and blue."""
    return np.dstack([_square(_to_own_maximum(cube.sum(axis, np.uint32)), size)[..., 0] for axis in range(3)])


def as_voxels(cube: Grey, size: int) -> Grey:
    """For a 3D network: the cube at size x size x size, with the slices from head to foot as its last axis."""
    for _ in range(3):
        lines = Image.fromarray(cube.reshape(-1, cube.shape[2]))
        resized = np.asarray(lines.resize((size, lines.height), Image.Resampling.BILINEAR))
        cube = np.moveaxis(resized.reshape(*cube.shape[:2], size), 2, 0)
    return np.moveaxis(cube, 0, 2)


def overview(cube: Grey, size: int) -> Grey:
    """For a person: the middle axial, coronal and sagittal slices, and a projection from the front."""
    axial, coronal, sagittal = (cube.take(len(cube) // 2, axis) for axis in range(3))
    return _square(np.block([[axial, coronal], [sagittal, _to_own_maximum(cube.sum(1, np.uint32))]]), size)


def _diagonal(planes: Grey) -> NDArray[np.uint32]:
    """Sums at 45 degrees within each plane. Leaving out the corners keeps the scale equal both ways."""
    side = len(planes)
    sums = np.zeros((side, 2 * side - 1), np.uint32)
    for row in range(side):
        sums[:, row : row + side] += planes[:, row]
    corner = round(side * (1 - 0.5**0.5) - 0.5)
    return sums[:, corner : sums.shape[1] - corner]


def _slice_places(planes: Grey, count: int) -> list[int]:
    """Evenly spaced over the planes that are not empty."""
    filled = np.flatnonzero(planes.any(axis=(1, 2)))
    first, last = filled[[0, -1]] if len(filled) else (0, len(planes) - 1)
    return np.linspace(first, last + 1, 2 * count + 1)[1::2].astype(int).tolist()


def _to_own_maximum(sums: NDArray[np.uint32]) -> Grey:
    return (sums * (255 / max(int(sums.max()), 1))).round().astype(np.uint8)


def _square(grey: Grey, size: int) -> Grey:
    return Picture(Image.fromarray(grey)).square(size)
