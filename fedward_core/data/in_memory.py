"""Data that is handed over in Python: a DataFrame, or arrays of images and labels."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedward_core.data.archives import reference
from fedward_core.data.listing import MAX_IMAGES, SPLITS, Listing
from fedward_core.data.tables import list_rows
from fedward_core.errors import DataError
from fedward_core.settings import DataSettings

_ROLES = ("image", "label", "patient", "site", "split")
_ARRAY_KEYS = (
    *(role + ending for role in _ROLES for ending in ("", "s")),
    *(f"{split}_{part}" for split in SPLITS for part in ("images", "labels")),
)
_CHANNELS = (1, 3, 4)
_MARKS = {"1", "0", "-1", "", "True", "False"}


@dataclass(frozen=True)
class GivenData:
    """Columns of equal length, by their headers. An image is a path, or its pixels."""

    name: str
    """What to call it in messages."""
    columns: Mapping[str, Any]

    def listing(self, settings: DataSettings, classes: Sequence[str], scratch: Path) -> Listing:
        """One entry for each row. Pixels are written to a file under `scratch`, where sites can read them."""
        texts: dict[str, list[str]] = {}
        references: set[str] = set()
        for number, (header, values) in enumerate(self.columns.items()):
            if len(values) > MAX_IMAGES:
                raise DataError(f"The {self.name} has over {MAX_IMAGES:,} rows, the limit. Use part of it.")
            if len(values) and is_pixels(next(iter(values))):
                texts[header] = store_images(values, scratch / f"given-{number}.npz")
                references.update(texts[header])
            else:
                texts |= _as_text(header, values, classes)
        if len(lengths := {len(cells) for cells in texts.values()}) > 1:
            raise DataError(
                f"The {self.name} has parts of lengths {sorted(lengths)}. Give one of each per image."
            )
        rows = list(enumerate(zip(*texts.values(), strict=True)))
        root = Path(settings.root or ".").expanduser().absolute()
        return list_rows(self.name, tuple(texts), rows, root, settings, classes, stored=references)


def split_off_data(data: object) -> tuple[GivenData | None, object]:
    """The objects in the `data` argument of `simulate`, if it has any, and the settings that remain.

    `data` is a DataFrame, a tuple (images, labels[, patients]), or a dict of settings. The dict may have a
    DataFrame as `path`, or arrays as `images`, `labels`, `patients`, `sites` and `splits`, or as in an `.npz`.
    """
    if isinstance(data, str | Path):
        return None, {"path": data}
    if isinstance(data, tuple | list) and 2 <= len(data) <= len(_ROLES):
        data = dict(zip(_ROLES, data, strict=False))
    if not isinstance(data, Mapping):
        data = {"path": data}
    rest: dict[str, Any] = dict(data)
    frame: Any = rest.get("path")
    if frame is not None and not isinstance(frame, str | Path):
        if not hasattr(frame, "columns"):
            raise DataError(
                f"data is a {type(frame).__name__}. Give a path, a DataFrame, or a tuple of images and labels."
            )
        if repeated := [str(name) for name, count in Counter(frame.columns).items() if count > 1]:
            raise DataError(f'The DataFrame has two columns called "{repeated[0]}". Rename one.')
        del rest["path"]
        return GivenData("DataFrame", {str(name): frame[name] for name in frame.columns}), rest
    arrays = {key: values for key in _ARRAY_KEYS if (values := rest.pop(key, None)) is not None}
    for key, values in arrays.items():
        if not isinstance(values, Sized) or getattr(values, "ndim", 1) == 0:
            raise DataError(
                f"The data's {key} cannot be counted. Give a list or array with one for each image."
            )
    columns = {role: arrays[key] for role in _ROLES for key in (role, f"{role}s") if key in arrays}
    for split in SPLITS:
        images, labels = (arrays.get(f"{split}_{part}", ()) for part in ("images", "labels"))
        if len(images) != len(labels):
            raise DataError(
                f"The data has {len(images):,} {split}_images and {len(labels):,} {split}_labels. "
                "Give one label for each image."
            )
        if len(images):
            parts = {"image": images, "label": labels, "split": [split] * len(images)}
            columns |= {role: [*columns.get(role, ()), *part] for role, part in parts.items()}
    if columns and not {"image", "label"} <= columns.keys():
        raise DataError("Arrays as data need both images and labels. Give both.")
    return (GivenData("data", columns) if columns else None), rest


def is_pixels(value: object) -> bool:
    """Whether `value` is an array, tensor or Pillow image of at least two dimensions."""
    return getattr(value, "ndim", 0) >= 2 or hasattr(value, "getpixel")


def cases_in(value: Any, *, volumes: bool) -> list[Any]:
    """The images or volumes in an array, which is one of them or a batch.

    Three axes are one volume, or an image with its channels last, or a tensor with three first. Otherwise they
    are a batch of grey images.
    """
    axes = getattr(value, "ndim", 2)
    is_one = axes == 2 or (
        axes == 3
        and (volumes or value.shape[-1] in _CHANNELS or (hasattr(value, "detach") and len(value) == 3))
    )
    return [value] if is_one else list(value)


def store_images(images: Any, archive: Path) -> list[str]:
    """Write the pixels of each of `images` to `archive`, and return a reference to each."""
    stacks: dict[str, list[np.ndarray]] = defaultdict(list)
    references = []
    for index, image in enumerate(images):
        pixels = _channels_last(image, index)
        name = "_".join(map(str, (pixels.dtype.name, *pixels.shape)))
        references.append(reference(archive.absolute(), name, len(stacks[name])))
        stacks[name].append(pixels)
    archive.touch(mode=0o600)
    np.savez(archive, allow_pickle=False, **stacks)
    return references


def _channels_last(image: Any, index: int) -> np.ndarray:
    if getattr(image, "mode", None) in ("P", "CMYK", "YCbCr"):  # As an array, these are not what they show.
        image = image.convert("RGB")
    pixels = np.asarray(image.detach().cpu() if hasattr(image, "detach") else image)
    if pixels.ndim in (3, 4) and pixels.shape[0] in _CHANNELS and pixels.shape[-1] > max(_CHANNELS):
        pixels = np.moveaxis(pixels, 0, -1)  # PyTorch puts the channels first.
    if pixels.ndim == 4 and pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "biuf":
        raise DataError(
            f"Image {index} has the shape {pixels.shape} and the type {pixels.dtype}. Give numbers as "
            "height x width, with or without channels, or as a volume."
        )
    if pixels.dtype.kind in "iu" and pixels.itemsize == 8 and pixels.min() >= 0 and pixels.max() < 256:
        return pixels.astype(np.uint8)  # Python's own integers, which say nothing of a bit depth.
    return pixels


def _as_text(header: str, values: Any, classes: Sequence[str]) -> dict[str, list[str]]:
    """A column as a table would hold it. Labels with a mark for each class become a column for each."""
    if header == "label" and hasattr(values, "columns"):
        return {str(name): [_cell(mark) for mark in values[name]] for name in values.columns}
    cells = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    widths = {len(cell) if isinstance(cell, list | tuple) else 0 for cell in cells}
    if header == "label" and len(widths) == 1 and (width := min(widths)) > 1:
        marks = [[_cell(mark) for mark in column] for column in zip(*cells, strict=True)]
        if {mark.removesuffix(".0") for column in marks for mark in column} <= _MARKS:
            if classes and len(classes) != width:
                raise DataError(
                    f"The labels have {width} columns for {len(classes)} classes. Name each column."
                )
            return dict(zip(classes or map(str, range(width)), marks, strict=True))
    return {header: [_cell(cell) for cell in cells]}


def _cell(value: object) -> str:
    if isinstance(value, list | tuple | set | frozenset):
        return "|".join(map(_cell, value)) or "No Finding"
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    return "" if not isinstance(value, str) and text in ("None", "nan", "<NA>", "NaT") else text
