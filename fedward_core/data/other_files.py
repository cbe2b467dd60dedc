"""Files that lie among the images but are not examples: masks, and kinds of image that fedward does not read."""

import re
from collections.abc import Collection, Sequence

from fedward_core.data.listing import Fault
from fedward_core.data.spelling import name_key
from fedward_core.decoding.formats import SLIDE_SUFFIXES

_UNREAD_KINDS = (
    (
        (".mha", ".mhd", ".nrrd", ".nhdr", ".mgz", ".mnc"),
        "a volume in a format other than NIfTI or DICOM",
        "Convert it to one of those",
    ),
    (
        SLIDE_SUFFIXES,
        "a whole-slide file",
        "Cut it into tiles",
    ),
    ((".mp4", ".avi", ".mov", ".mkv", ".mpg", ".wmv"), "a video", "Export its frames as images"),
)
_SURELY_MASK = re.compile(r"(?<!with)(?<!no)(?<!without)[ _.-](mask|segmentation|superpixels)s?([ _-]?\d+)?$")
# These words may also be part of an ordinary name, so they count only if the image itself is there too.
_MAYBE_MASK = re.compile(
    r"^(mask|seg|gt|label)[ _.-]"
    r"|[ _.-]?(mask|seg|segmented|gt|ground_?truth|label|anno|annotation|lesion|contour|roi)s?([ _-]?\d+)?$"
)
_IMAGE_WORD = re.compile(r"[ _.-](image|img|raw|orig|original)$|^(image|img)[ _.-]")
_SURELY_MASK_FOLDER = re.compile(r"(.*[ _-])?(masks|segmentations)")
_MAYBE_MASK_FOLDER = re.compile(
    r"(.*[ _-])?(mask|seg|segmentation|gt|ground[ _-]?truth|labels?|annotations?)"
)


def unread_kind(name: str) -> Fault | None:
    """Why the file cannot be used, if it is a kind of image that fedward does not read."""
    lower = name.lower()
    for suffixes, kind, remedy in _UNREAD_KINDS:
        if lower.endswith(suffixes):
            return Fault(kind, f"it is {kind}, which fedward does not read. {remedy}.")
    return None


def masks_among(names: Sequence[str], classes: Collection[str] = ()) -> set[str]:
    """The segmentation masks among these relative paths. A folder named after one of `classes` holds none."""
    class_keys = set(map(name_key, classes))
    parts = [name.lower().rpartition("/") for name in names]
    stems = [(folder, file.removesuffix(".gz").rpartition(".")[0] or file) for folder, _, file in parts]

    def folders_like(pattern: re.Pattern[str]) -> set[str]:
        return {
            folder
            for folder in {folder for folder, _ in stems}
            if any(pattern.fullmatch(part) and name_key(part) not in class_keys for part in folder.split("/"))
        }

    surely, maybe = folders_like(_SURELY_MASK_FOLDER), folders_like(_MAYBE_MASK_FOLDER)
    suspects = [
        (name, folder, stem)
        for name, (folder, stem) in zip(names, stems, strict=True)
        if folder in surely or folder in maybe or _SURELY_MASK.search(stem) or _MAYBE_MASK.search(stem)
    ]
    if not suspects:
        return set()
    suspected = {name for name, _, _ in suspects}
    others = {stem for name, (_, stem) in zip(names, stems, strict=True) if name not in suspected}
    others |= {_IMAGE_WORD.sub("", stem) for stem in others}
    return {
        name
        for name, folder, stem in suspects
        if folder in surely or _SURELY_MASK.search(stem) or _MAYBE_MASK.sub("", stem) in others
    }
