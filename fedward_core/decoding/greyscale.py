"""DICOM's grey-scale pipeline (PS3.3 C.11): padding, then the modality, VOI and presentation transforms."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .dicom_tags import Tags
from .levels import Values, extremes, stretch, through_window


def measure(stored: Values, tags: Tags) -> NDArray[np.float32]:
    """Stored values in the modality's unit, such as Hounsfield's. Padding becomes NaN."""
    if tables := tags.get("ModalityLUTSequence"):
        entries, first, _ = _table(tables[0], tags, signed=stored.dtype.kind == "i")
        values = _look_up(entries, stored.astype(np.float32) - first)
    else:
        values = stored.astype(np.float32)
        values *= tags.number("RescaleSlope") or 1
        values += tags.number("RescaleIntercept") or 0
    if limits := _padding(stored, tags):
        values[(stored >= min(limits)) & (stored <= max(limits))] = np.nan
    return values


def show(values: NDArray[np.float32], tags: Tags, window: tuple[float, float] | None) -> NDArray[np.uint8]:
    """The result of `measure` as a viewer shows it, or through the plan's `window`. Padding is black."""
    padding = np.isnan(values)
    if padding.all():
        return np.zeros(values.shape, np.uint8)
    if window and not _is_display_ready(tags):
        grey = through_window(np.where(padding, 0, values), window)
    else:
        grey = _values_of_interest(values, padding, tags)
    if tables := tags.get("PresentationLUTSequence"):
        entries, _, white = _table(tables[0], tags, signed=False)
        grey = stretch(_look_up(entries, np.linspace(0, len(entries) - 1, 256)), 0, white)[grey]
    # INVERSE beside MONOCHROME1 says the same thing twice, so the image is inverted once.
    if (
        tags.text("PhotometricInterpretation") == "MONOCHROME1"
        or tags.text("PresentationLUTShape") == "INVERSE"
    ):
        grey = 255 - grey
    grey[padding] = 0
    return grey


def says_what_is_white(tags: Tags) -> bool:
    """Whether `show` needs neither a window from the plan nor the image's own range."""
    return bool(_voi_table(tags) or _saved_window(tags) or _is_display_ready(tags))


def polarity_doubt(tags: Tags) -> str:
    """A phrase if the two tags that say whether to invert disagree."""
    pair = tags.text("PhotometricInterpretation"), tags.text("PresentationLUTShape")
    if pair in (("MONOCHROME1", "IDENTITY"), ("MONOCHROME2", "INVERSE")):
        return "has two polarity tags that disagree, and is shown inverted"
    return ""


def _values_of_interest(
    values: NDArray[np.float32], padding: NDArray[np.bool_], tags: Tags
) -> NDArray[np.uint8]:
    filled = np.where(padding, 0, values)
    if table := _voi_table(tags):
        signed = tags.number("PixelRepresentation") == 1 or (tags.number("RescaleIntercept") or 0) < 0
        entries, first, white = _table(table, tags, signed=signed)
        return stretch(_look_up(entries, filled - first), 0, white)
    if saved := _saved_window(tags):
        centre, width = saved
        function = tags.text("VOILUTFunction")
        if function == "SIGMOID":  # The standard's logistic curve, in a form that cannot overflow.
            return stretch(np.tanh(2 * (filled - centre) / width), -1, 1)
        if function == "LINEAR_EXACT" or width <= 1:
            return through_window(filled, (centre, width))
        return through_window(filled, (centre - 0.5, width - 1))
    if _is_display_ready(tags):
        return stretch(filled, 0, 2 ** (tags.number("BitsStored") or 8) - 1)
    return stretch(filled, *extremes(values[~padding] if padding.any() else values))


def _voi_table(tags: Tags) -> Any:
    tables = tags.get("VOILUTSequence")
    return tables[0] if tables and tables[0].get("LUTDescriptor") and tables[0].get("LUTData") else None


def _saved_window(tags: Tags) -> tuple[float, float] | None:
    centre, width = tags.number("WindowCenter"), tags.number("WindowWidth") or 0
    return (centre, width) if centre is not None and width > 0 else None


def _is_display_ready(tags: Tags) -> bool:
    """Whether the values are 8-bit grey levels, as in a screen capture, rather than measurements."""
    rescaled = (tags.number("RescaleSlope") or 1) != 1 or tags.number("RescaleIntercept")
    signed = tags.number("PixelRepresentation")
    return tags.get("BitsAllocated") <= 8 and not (rescaled or signed or tags.get("ModalityLUTSequence"))


def _padding(stored: Values, tags: Tags) -> list[float]:
    """The padding value, and the other end of its range if it has one."""
    if stored.dtype.kind == "f":
        prefix = "FloatPixel" if stored.itemsize == 4 else "DoubleFloatPixel"
        given = (tags.get(f"{prefix}PaddingValue"), tags.get(f"{prefix}PaddingRangeLimit"))
        return [limit for limit in given if limit is not None]
    limits = (*tags.numbers("PixelPaddingValue"), *tags.numbers("PixelPaddingRangeLimit"))
    return [_sixteen_bits(limit, signed=stored.dtype.kind == "i") for limit in limits]


def _table(item: Any, tags: Tags, *, signed: bool) -> tuple[NDArray[np.float32], float, float]:
    """A lookup table's entries, the input that its first entry is for, and the output that is white."""
    count, first, bits = item.LUTDescriptor
    count = count % 2**16 or 2**16
    if isinstance(item.LUTData, bytes):
        words = np.frombuffer(item.LUTData, "<u2" if tags.little_endian else ">u2")
        # 8-bit entries are found both one and two to a word.
        entries = words.astype("<u2").view(np.uint8) if bits <= 8 and len(words) < count else words
    else:
        entries = np.array(item.LUTData, ndmin=1)
    if len(entries) < count:
        raise ValueError(f"its lookup table has {len(entries)} entries, where its descriptor says {count}")
    used = int(entries[:count].max()).bit_length()
    if not bits - 1 <= used <= bits:  # Some scanners declare the 16 bits of a word for entries of 12.
        bits = max(used, 8)
    return entries[:count].astype(np.float32), _sixteen_bits(first, signed=signed), 2.0**bits - 1


def _look_up(entries: NDArray[np.float32], places: Values) -> NDArray[np.float32]:
    return entries[places.round().clip(0, len(entries) - 1).astype(np.int32)]


def _sixteen_bits(value: float, *, signed: bool) -> float:
    """Attributes that may be signed or unsigned are often written as the wrong one."""
    return value - 2**16 if signed and value >= 2**15 else value
