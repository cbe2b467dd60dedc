"""A DICOM series, or a file of many frames, as a stack. Mixed and broken series are refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import dicom, greyscale
from .dicom_tags import Tags
from .levels import Values
from .picture import Rules
from .stack import Stack, Vectors, normal_of, own_window, refuse_oversize_volume

_AXIAL = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]
# DICOM's axes run to the patient's left, back and head.
_TO_CUBE = np.array([[0.0, 0, 1], [0, 1, 0], [-1, 0, 0]])
_SAME_PLACE_MM = 0.01


@dataclass(frozen=True)
class _Slice:
    name: str
    tags: Tags
    stored: Values


def read_series(paths: Sequence[str], rules: Rules) -> Stack:
    """The slices in these files, whatever their order and names, all shown through one window."""
    slices = _read_slices(paths)
    steps = _steps(slices)
    corners = _corners(slices, normal_of(steps))
    depths = corners @ normal_of(steps)
    order = np.argsort(depths)
    slices = [slices[index] for index in order]
    _refuse_gaps(slices, np.diff(depths[order]))

    def measured(index: int) -> NDArray[np.float32]:
        return greyscale.measure(slices[index].stored, slices[index].tags)

    # Scanners save a window with each slice. One for all keeps a tissue the same grey throughout.
    middle, window = slices[len(slices) // 2], rules.window
    if not (window or greyscale.says_what_is_white(middle.tags)):
        window = own_window(measured, (len(slices), *middle.stored.shape))
    return Stack(
        lambda index: greyscale.show(measured(index), middle.tags, window),
        middle.stored.shape,
        steps @ _TO_CUBE,
        corners[order] @ _TO_CUBE,
    )


def _read_slices(paths: Sequence[str]) -> list[_Slice]:
    slices: list[_Slice] = []
    for path in paths:
        name = Path(path).name
        try:
            dataset = dicom.open_dataset(path)
            slices += _frames(name, dataset, before=len(slices))
        except dicom.OtherObjectError:
            if len(paths) == 1:
                raise
        except Exception as error:  # pydicom raises almost anything on damaged bytes.
            raise ValueError(f"{name}: {error}" if len(paths) > 1 else error) from None
        for keyword, what in (("SeriesInstanceUID", "series"), ("PatientID", "patients")):
            if slices and slices[-1].tags.get(keyword) != slices[0].tags.get(keyword):
                raise ValueError(f"it mixes two {what}, in {slices[0].name} and {name}")
    if not slices:
        raise ValueError("it holds no DICOM image")
    return slices


def _frames(name: str, dataset: Any, *, before: int) -> list[_Slice]:
    count = dicom.frame_count(dataset)
    if not dicom.is_grey(dataset):
        raise ValueError("it is in colour, so it is not part of a volume")
    refuse_oversize_volume(before + count, dataset.Rows, dataset.Columns)
    frames = [
        _Slice(name if count == 1 else f"frame {frame + 1} of {name}", Tags(dataset, frame), stored)
        for frame, stored in enumerate(dicom.stored_frames(dataset, range(count)))
    ]
    dataset.pop("PixelData", None)  # The tags keep the data set, which need not hold the pixels twice.
    return frames


def _steps(slices: list[_Slice]) -> Vectors:
    """The steps down and across, which all slices must share."""

    def steps_of(tags: Tags) -> Vectors:
        across, down = np.reshape(tags.numbers("ImageOrientationPatient") or _AXIAL, (2, 3))
        between_rows, between_columns = tags.numbers("PixelSpacing") or (1, 1)
        return np.array([down * between_rows, across * between_columns])

    first, steps = slices[0], steps_of(slices[0].tags)
    for other in slices[1:]:
        if other.stored.shape != first.stored.shape:
            raise ValueError(f"it mixes slices of different sizes, in {first.name} and {other.name}")
        if abs(steps_of(other.tags) - steps).max() > 0.01 * abs(steps).max():
            raise ValueError(
                f"it mixes slices of different orientation or spacing, in {first.name} and {other.name} "
                "(one may be a localiser)"
            )
    return steps


def _corners(slices: list[_Slice], normal: Vectors) -> Vectors:
    positions = [each.tags.numbers("ImagePositionPatient") for each in slices]
    tags = slices[0].tags
    in_one_file = all(each.tags.dataset is tags.dataset for each in slices)
    if all(len(position) == 3 for position in positions) and not (in_one_file and tags.shares_position):
        return np.array(positions)
    if any(positions) and not in_one_file:
        lacking = min(slices, key=lambda each: len(each.tags.numbers("ImagePositionPatient")))
        raise ValueError(f"{lacking.name} has no position, where other slices have one")
    numbers = (
        list(range(len(slices))) if in_one_file else [each.tags.number("InstanceNumber") for each in slices]
    )
    if None in numbers:
        raise ValueError("its slices have neither positions nor numbers, so their order is unknown")
    apart = (
        tags.number("SpacingBetweenSlices") or tags.number("SliceThickness") or tags.number("PixelSpacing")
    )
    depths = tags.numbers("GridFrameOffsetVector") if in_one_file else []
    # DICOM stacks frames along the cross product of across and down, which is the opposite of `normal`.
    return -np.outer(depths if len(depths) == len(slices) else np.array(numbers) * (apart or 1), normal)


def _refuse_gaps(slices: list[_Slice], gaps: Vectors) -> None:
    """Spacing may change along a series. A slice is missing where the numbers or an even spacing skip one."""
    if len(gaps) and gaps.min() < _SAME_PLACE_MM:
        first, second = slices[gaps.argmin() :][:2]
        raise ValueError(
            f"{first.name} and {second.name} are at the same position, so it holds copies, or several "
            "phases or echoes"
        )
    skips = np.abs(np.diff([each.tags.number("InstanceNumber") or 0 for each in slices]))
    numbered = (skips == 1).sum() > len(skips) / 2
    for at, gap in enumerate(gaps if len(gaps) > 1 else ()):
        beside = gaps[[near for near in (at - 1, at + 1) if 0 <= near < len(gaps)]]
        ratios = gap / beside
        covered = gap < 1.25 * max(each.tags.number("SliceThickness") or 0 for each in slices[at : at + 2])
        skipped = numbered and skips[at] > 1 and ratios.max() > 1.1
        multiple = ratios.min() > 1.9 and abs(ratios - round(ratios[0])).max() < 0.05
        if skipped or ((multiple or ratios.min() > 4) and not covered and not _is_explained(gaps, at)):
            raise ValueError(
                f"slices are missing between {slices[at].name} and {slices[at + 1].name}, which are "
                f"{gap:.3g} mm apart where their neighbours are {beside.min():.3g} mm"
            )


def _is_explained(gaps: Vectors, at: int) -> bool:
    """Whether this gap is the series' usual one, and only looks wide beside a narrow one."""
    return gaps[at] < 1.1 * np.median(gaps)
