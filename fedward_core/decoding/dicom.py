"""DICOM files, shown as a viewer would show them. pydicom is imported only when there are some."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from . import greyscale, version_1
from .dicom_codecs import plugin_for
from .dicom_tags import Tags
from .levels import Values, stretch
from .picture import Picture, Rules, refuse_oversize

_WHOLE_SLIDE = "1.2.840.10008.5.1.4.1.1.77.1.6"


class OtherObjectError(ValueError):
    """Sound DICOM that is not an image, such as a report or a segmentation saved beside a series."""


def decode(path: str, rules: Rules) -> Picture:
    """A file of one frame."""
    dataset = open_dataset(path)
    if (count := frame_count(dataset)) > 1:
        raise ValueError(f"it has {count} frames, so it is not a single image (see model.input)")
    return picture_of(dataset, 0, rules)


def decode_frame(path: str, frame: int, rules: Rules) -> Picture:
    """One frame of a file, counted from 0."""
    return picture_of(_recent_dataset(path, Path(path).stat().st_ctime_ns), frame, rules)


@functools.lru_cache(maxsize=1)
def _recent_dataset(path: str, _changed: int) -> Any:
    """A file's frames are read one after another, so the file is kept."""
    return open_dataset(path)


def read_header(path: str) -> Any:
    """The tags of any DICOM file, unchecked."""
    import pydicom

    header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    frame_count(header)  # Tags are parsed on first use, and callers rely on this one.
    return header


def open_dataset(path: str) -> Any:
    """The header of a DICOM image, with or without a preamble. Large pixel data is read on first use."""
    import pydicom

    dataset = pydicom.dcmread(path, defer_size="64 KB", force=True)
    kind = getattr(dataset.get("SOPClassUID"), "name", "")
    if kind.endswith("Storage") and "Image" not in kind and ("Rows" not in dataset or "Segmentation" in kind):
        raise OtherObjectError(f"it holds no DICOM image, but a {kind.removesuffix(' Storage')}")
    if not dataset.get("Rows") or not dataset.get("Columns"):
        raise ValueError("it holds no DICOM image")
    if dataset.get("SOPClassUID") == _WHOLE_SLIDE:
        raise ValueError("it is a whole-slide file, which fedward does not read (cut it into tiles)")
    refuse_oversize(dataset.Columns, dataset.Rows)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little_endian = dataset.original_encoding
        explicit = pydicom.uid.ExplicitVRLittleEndian if little_endian else pydicom.uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if implicit else explicit
    return dataset


def frame_count(dataset: Any) -> int:
    """How many frames the header declares."""
    return int(dataset.get("NumberOfFrames") or 1)


def stored_frames(dataset: Any, frames: Iterable[int]) -> Iterator[Values]:
    """These frames' stored values, with colour as RGB, decoded one at a time."""
    from pydicom.pixels import iter_pixels

    plugin = plugin_for(dataset.file_meta.TransferSyntaxUID)
    return iter_pixels(dataset, indices=frames, decoding_plugin=plugin)


def is_grey(dataset: Any) -> bool:
    """Whether the grey-scale pipeline applies."""
    return (
        dataset.get("SamplesPerPixel", 1) == 1 and dataset.get("PhotometricInterpretation") != "PALETTE COLOR"
    )


def picture_of(dataset: Any, frame: int, rules: Rules) -> Picture:
    """One frame of what `open_dataset` gave."""
    (stored,) = stored_frames(dataset, [frame])
    if not is_grey(dataset):
        return Picture(Image.fromarray(_colours(stored, dataset)))
    if rules.version == 1:
        return Picture(Image.fromarray(version_1.dicom_grey(stored, dataset)))
    tags = Tags(dataset, frame)
    grey = greyscale.show(greyscale.measure(stored, tags), tags, rules.window)
    return Picture(Image.fromarray(grey), doubt=greyscale.polarity_doubt(tags))


def _colours(stored: Values, dataset: Any) -> NDArray[np.uint8]:
    from pydicom.pixels import apply_color_lut

    if stored.ndim == 3:
        return stretch(stored, 0, 2**dataset.BitsStored - 1)
    colours = apply_color_lut(stored, dataset)[..., :3]
    return stretch(colours, 0, 255 if colours.max() < 256 else 65535)
