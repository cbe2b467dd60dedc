"""Looking up the DICOM attributes that apply to one frame."""

import math
from typing import Any

_GROUPS = (
    "PixelValueTransformationSequence",
    "FrameVOILUTSequence",
    "PixelMeasuresSequence",
    "PlanePositionSequence",
    "PlaneOrientationSequence",
)


class Tags:
    """A frame's own functional groups come first, then the shared ones, then the file's (PS3.3 C.7.6.16)."""

    def __init__(self, dataset: Any, frame: int = 0) -> None:
        own = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
        shared = (dataset.get("SharedFunctionalGroupsSequence") or [])[:1]
        items = [groups.get(name)[0] for groups in (*own, *shared) for name in _GROUPS if groups.get(name)]
        self._sources = [*items, dataset]
        self.dataset = dataset
        self.shares_position = not any(groups.get("PlanePositionSequence") for groups in own)
        """Whether the frame's position, if any, is that of the whole file."""
        self.little_endian: bool = dataset.file_meta.TransferSyntaxUID.is_little_endian

    def get(self, keyword: str) -> Any:
        """The attribute's value. An empty attribute counts as absent, which gives None."""
        for source in self._sources:
            if keyword in source and not source[keyword].is_empty:
                return source[keyword].value
        return None

    def text(self, keyword: str) -> str:
        """A code string in capitals, or an empty string."""
        return str(self.get(keyword) or "").strip().upper()

    def numbers(self, keyword: str) -> list[float]:
        """Every value of a numeric attribute, without the blank ones."""
        value = self.get(keyword)
        values = value if hasattr(value, "append") else [value]
        numbers = [float(each) for each in values if each is not None and str(each).strip()]
        if not all(map(math.isfinite, numbers)):
            raise ValueError(f"its {keyword} is not a finite number")
        return numbers

    def number(self, keyword: str) -> float | None:
        """The first value of a numeric attribute."""
        return next(iter(self.numbers(keyword)), None)
