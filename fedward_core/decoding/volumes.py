"""Choosing the reader for a volume: NIfTI, DICOM or an array."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .formats import NIFTI_SUFFIXES, is_dicom
from .levels import Values, through_window
from .picture import Rules
from .series import read_series
from .stack import Stack, Vectors, own_window, refuse_oversize_volume

# NIfTI's axes run to the patient's right, front and head.
_TO_CUBE = np.array([[0.0, 0, -1], [0, -1, 0], [-1, 0, 0]])


def read_volume(paths: Sequence[str], limit: int, rules: Rules) -> NDArray[np.uint8]:
    """One NIfTI file, or the DICOM files of one series, as `Stack.cube` gives it."""
    if len(paths) == 1 and paths[0].lower().endswith(NIFTI_SUFFIXES):
        return _read_nifti(paths[0], rules).cube(limit)
    if not paths or not all(map(is_dicom, paths)):
        raise ValueError("it is not one NIfTI file, nor DICOM files alone, so it is not a volume")
    return read_series(paths, rules).cube(limit)


def volume_from_array(values: Values, limit: int, rules: Rules) -> NDArray[np.uint8]:
    """From slices x rows x columns with equal spacing. 8-bit values are kept as they are."""
    if values.ndim != 3:
        raise ValueError(f"it has the shape {values.shape}, so it is not a volume")
    refuse_oversize_volume(*values.shape)
    if values.dtype == np.uint8 and len(set(values.shape)) == 1 and len(values) <= limit:
        return np.asarray(values, np.uint8)
    window = (127.5, 255.0) if values.dtype == np.uint8 else rules.window
    return _stack(values, np.eye(3), window).cube(limit)


def _read_nifti(path: str, rules: Rules) -> Stack:
    import nibabel
    from nibabel import orientations

    image = nibabel.load(path, mmap=False)
    if not isinstance(image, nibabel.Nifti1Image) or image.get_data_dtype().kind not in "iuf":
        raise ValueError("its voxels are colours or complex numbers, not grey values")
    shape = (*image.shape, 1, 1)[:3]
    if (volumes := np.prod(image.shape[3:], dtype=int)) > 1:
        raise ValueError(f"it holds {volumes} volumes, such as time points or contrasts, and a case has one")
    refuse_oversize_volume(*shape)
    # The stored numbers take a quarter of the memory of scaled ones, so each slice is scaled on its own.
    proxy: nibabel.arrayproxy.ArrayProxy = image.dataobj  # type: ignore[assignment]
    turn = orientations.io_orientation(image.affine)
    if np.isnan(turn).any():
        raise ValueError("its orientation or spacing is zero or not a number")
    stored = orientations.apply_orientation(proxy.get_unscaled().reshape(shape), turn)
    axes = (image.affine @ orientations.inv_ornt_aff(turn, shape))[:3, :3].T
    is_plain = stored.dtype == np.uint8 and (proxy.slope, proxy.inter) == (1, 0)
    window = None if is_plain else rules.window
    return _stack(stored.T, axes[::-1] @ _TO_CUBE, window, slope=proxy.slope, intercept=proxy.inter)


def _stack(
    stored: Values,
    axes: Vectors,
    window: tuple[float, float] | None,
    *,
    slope: float = 1,
    intercept: float = 0,
) -> Stack:
    """`axes` has the step along each axis of `stored`. Voxels that are not finite numbers become black."""

    def measured(index: int) -> NDArray[np.float32]:
        return stored[index].astype(np.float32) * np.float32(slope) + np.float32(intercept)

    shown = window or own_window(measured, stored.shape)
    black = shown[0] - shown[1] / 2
    return Stack(
        lambda index: through_window(
            np.nan_to_num(measured(index), nan=black, posinf=black, neginf=black), shown
        ),
        stored.shape[1:],
        axes[1:],
        np.outer(np.arange(len(stored)), axes[0]),
    )
