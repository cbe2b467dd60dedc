"""Parallel slices placed in the patient, and resampling them to an upright cube with equal spacing."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .levels import Values, extremes

MAX_VOXELS = 2**30
_SAMPLED_VOXELS = 2**21

Vectors = NDArray[np.float64]


@dataclass(frozen=True)
class Stack:
    """Vectors are in millimetres along a cube's axes: head to foot, front to back, the patient's right to left."""

    grey: Callable[[int], NDArray[np.uint8]]
    """Gives one slice in 8 bits. Only one is held at full size at a time."""
    shape: tuple[int, int]
    """Each slice's rows and columns."""
    steps: Vectors
    """From a pixel to the one below it, and to the one beside it."""
    corners: Vectors
    """Where each slice's first pixel is. The slices may be in any order, tilted and unevenly spaced."""

    def cube(self, limit: int) -> NDArray[np.uint8]:
        """The volume, centred on black in a cube of at most `limit` voxels a side, and never enlarged.

        Each axis of the slices is turned to the nearest axis of the patient.
        """
        spacing = np.linalg.norm(self.steps, axis=1)
        directions = np.array([normal_of(self.steps), *(self.steps / spacing[:, None])])
        nearest = max(
            itertools.permutations(range(3)), key=lambda axes: abs(directions[range(3), axes]).sum()
        )
        signs = np.sign(directions[range(3), nearest]).astype(int)
        centres = (self.corners + (np.array(self.shape) - 1) / 2 @ self.steps) @ (directions.T * signs)

        order = np.argsort(centres[:, 0])
        edges = _edges(centres[order, 0], lone=spacing.min())
        lengths = spacing * self.shape
        extents = np.array([edges[-1] - edges[0], *(np.ptp(centres[:, 1:], axis=0) + lengths)])
        side = min(limit, round(extents.max() / min(spacing.min(), extents[0] / len(order))))
        voxel = extents.max() / side

        # A gantry tilt shifts each slice within its plane, so each is pasted at its own place.
        rows, columns = np.maximum(np.rint(lengths / voxel), 1).astype(int).tolist()
        shifts = (centres[:, 1:] - (centres[:, 1:].min(axis=0) + centres[:, 1:].max(axis=0)) / 2) / voxel
        places = np.floor(shifts + (side - np.array([rows, columns])) / 2 + 0.501).astype(int)
        planes = np.empty((len(order), side * side), np.uint8)
        for plane, index in zip(planes, order.tolist(), strict=True):
            turned = Image.fromarray(self.grey(index)[:: signs[1], :: signs[2]])
            canvas = Image.new("L", (side, side))
            top, left = places[index].tolist()
            canvas.paste(turned.resize((columns, rows), Image.Resampling.BILINEAR), (left, top))
            plane[:] = np.asarray(canvas).ravel()

        cube = np.zeros((side, side * side), np.uint8)
        for layer, weights in zip(cube, _weights(centres[order, 0], edges, side, voxel), strict=True):
            if len(used := np.flatnonzero(weights)):
                layer[:] = (weights[used] @ planes[used]).round()
        return cube.reshape(side, side, side).transpose(np.argsort(nearest).tolist())


def normal_of(steps: Vectors) -> Vectors:
    """The unit vector at right angles to the slices."""
    normal = np.cross(*steps)
    if not np.linalg.norm(normal) > 0:
        raise ValueError("its orientation or spacing is zero or not a number")
    return normal / np.linalg.norm(normal)


def own_window(slices: Callable[[int], Values], shape: tuple[int, ...]) -> tuple[float, float]:
    """The centre and width that span a volume's values, from an even sample of them. NaN is left out."""
    stride = int((np.prod(shape, dtype=float) / _SAMPLED_VOXELS) ** (1 / 3)) + 1
    sample = np.concatenate([slices(at)[::stride, ::stride].ravel() for at in range(0, shape[0], stride)])
    sample = sample[np.isfinite(sample)]
    low, high = extremes(sample) if len(sample) else (0, 0)
    return (low + high) / 2, high - low


def refuse_oversize_volume(*shape: int) -> None:
    """Call it with the shape in a file's header, before any memory is taken."""
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        raise ValueError(f"{' x '.join(map(str, shape))} is over the limit of {MAX_VOXELS:,} voxels")


def _edges(depths: Vectors, *, lone: float) -> Vectors:
    """Where each slice begins and ends: halfway to its neighbours."""
    first, last = np.diff(depths)[[0, -1]] if len(depths) > 1 else (lone, lone)
    return np.array([depths[0] - first / 2, *(depths[1:] + depths[:-1]) / 2, depths[-1] + last / 2])


def _weights(depths: Vectors, edges: Vectors, side: int, voxel: float) -> NDArray[np.float32]:
    """Each slice's share in each layer: linear interpolation, averaged over the slices that a layer spans."""
    layers = max(round((edges[-1] - edges[0]) / voxel), 1)
    probes = max(round(len(depths) / layers), 1)
    places = np.linspace(edges[0], edges[-1], 2 * layers * probes + 1)[1::2]
    between = np.interp(places, depths, np.arange(len(depths)))
    below = between.astype(int)
    rows = (side - layers + 1) // 2 + np.arange(len(places)) // probes
    weights = np.zeros((side, len(depths) + 1), np.float32)
    np.add.at(weights, (rows, below), (1 - (between - below)) / probes)
    np.add.at(weights, (rows, below + 1), (between - below) / probes)
    return weights[:, :-1]
