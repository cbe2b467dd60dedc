"""How a case is named in one string, and finding its parts.

| Reference            | Names                                          |
| `/a/b.png`           | A file                                         |
| `/a/b.npz::images/7` | One of an archive's arrays (see `archives`)    |
| `/a/b.dcm::frame/7`  | One frame of a DICOM file, counted from 1      |
| `/a/b/`              | All the images under a folder, except masks    |
| Paths joined by NUL  | Those files. No path can hold that character.  |
"""

import os
from collections.abc import Iterable
from pathlib import Path

from fedward_core.data.other_files import masks_among
from fedward_core.data.walking import files_under
from fedward_core.decoding.formats import is_image

_JOINT = "\0"
_FRAME = "::frame/"


def joined(parts: Iterable[str]) -> str:
    """The reference to a case that is made of these files, whatever their order."""
    return _JOINT.join(sorted(set(parts)))


def is_folder(case: str) -> bool:
    """Whether the reference names one whole folder."""
    return case.endswith("/") and _JOINT not in case


def has_parts(case: str) -> bool:
    """Whether the reference names a folder or several files."""
    return case.endswith("/") or _JOINT in case


def parts_of(case: str) -> list[str]:
    """The references to a case's files, in the order of their names. A folder is listed anew each time."""
    if _JOINT in case:
        return [part for each in case.split(_JOINT) for part in parts_of(each)]
    if not is_folder(case):
        return [case]
    names = [name for name in files_under(Path(case)) if is_image(case + name)]
    masks = masks_among(names)
    return [case + name for name in names if name not in masks or len(masks) == len(names)]


def name_of(case: str) -> str:
    """What to call a case in a message or a table."""
    if _JOINT not in case:
        return case.removesuffix("/")
    parts = case.split(_JOINT)
    others = f"{len(parts) - 1:,} more" if len(parts) > 2 else os.path.basename(parts[1])  # noqa: PTH119
    return f"{parts[0]} and {others}"


def frame_reference(file: str, number: int) -> str:
    """The reference to one frame of a file."""
    return f"{file}{_FRAME}{number}"


def split_frame(image: str) -> tuple[str, int | None]:
    """The file, and the number of the frame if the reference names one."""
    file, mark, number = image.rpartition(_FRAME)
    return (file, int(number)) if mark and number.isdecimal() else (image, None)
