"""Finding image files, and reading labels from folder names and BreakHis file names."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedward_core.data.images import PICTURE_SUFFIXES, is_dicom
from fedward_core.data.listing import MAX_IMAGES, Entry, Listing, fold, some
from fedward_core.data.splits import split_named
from fedward_core.errors import DataError

_STRAYS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "dicomdir"}
# Method, class, tumour type, year, case number, slide letters, magnification, sequence.
_BREAKHIS = re.compile(r"SOB_([BM])_([A-Z]+)[-_](\d+-\d+)[A-Z]*-\d+-\d+\.\w+", re.IGNORECASE)
_TUMOUR_TYPES = {
    "A": "adenosis",
    "F": "fibroadenoma",
    "PT": "phyllodes_tumor",
    "TA": "tubular_adenoma",
    "DC": "ductal_carcinoma",
    "LC": "lobular_carcinoma",
    "MC": "mucinous_carcinoma",
    "PC": "papillary_carcinoma",
}


def find_images(paths: Sequence[Path]) -> list[Path]:
    """The files among `paths`, and the images under the folders among them, sorted and each once."""
    found: set[Path] = set()
    for path in paths:
        if path.is_dir():
            images = [path / name for name in files_under(path) if is_image(f"{path}/{name}")]
            if not images:
                raise DataError(f"{path} holds no JPEG, PNG, TIFF or DICOM image. Check the path.")
            found.update(images)
        elif path.is_file():
            found.add(path)
        else:
            raise DataError(f"{path} is not a file or a folder. Check the path.")
    return sorted(found)


def is_image(path: str) -> bool:
    return path.lower().endswith(PICTURE_SUFFIXES) or is_dicom(path)


def files_under(root: Path) -> list[str]:
    """Sorted relative paths, without hidden files and what operating systems leave behind."""
    names = []
    for name in _walk(root, "", frozenset()):
        names.append(name)
        if len(names) > MAX_IMAGES:
            raise DataError(f"{root} holds over {MAX_IMAGES:,} files. Keep the data in a folder of its own.")
    return sorted(names)


def breakhis_patient(name: str) -> str:
    """The case number. Slides of one case differ only in their letters, so they stay together."""
    match = _BREAKHIS.fullmatch(name.rpartition("/")[2])
    return match[3] if match else ""


def list_folder(root: Path, classes: Sequence[str]) -> Listing:
    """Class folders, train/val/test folders of class folders, or BreakHis."""
    names: list[str] = []
    others: list[str] = []
    for name in files_under(root):
        (names if is_image(f"{root}/{name}") else others).append(name)
    notes = (f"Ignored files that are not images: {some(others)}.",) if others else ()
    by_split = any(split_named(top) for top in {name.partition("/")[0] for name in names})
    by_type = not set(_TUMOUR_TYPES.values()).isdisjoint(map(fold, classes))

    entries = []
    for name in names:
        entry = Entry(row=name, image=f"{root}/{name}", name=name, label="")
        *folders, file = name.split("/")
        if not os.path.exists(entry.image):  # noqa: PTH110 (building a Path costs more than the look-up)
            entry.image, entry.fault = "", "it is a link to a missing file. Mend it, or remove it."
        if by_split:
            if folders and split_named(folders[0]):
                entry.split = folders.pop(0)
            else:
                entry.fault = "it is outside the train, val and test folders. Move it into one."
        match = _BREAKHIS.fullmatch(file)
        if match and (not folders or any(folder.startswith("SOB") for folder in folders)):
            kind = "benign" if match[1].upper() == "B" else "malignant"
            entry.label = _TUMOUR_TYPES.get(match[2].upper(), match[2]) if by_type else kind
        elif folders:
            entry.label = folders[0]
        else:
            entry.fault = "it is in no class folder. Move it into one, or give a table of labels instead."
        entries.append(entry)
    return Listing(entries, notes=notes)


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in above:  # A link back to a folder that is already being read.
        return
    try:
        with os.scandir(folder) as scan:
            children = [c for c in scan if not c.name.startswith(".") and c.name.lower() not in _STRAYS]
    except OSError as error:
        raise DataError(f"{folder} cannot be listed: {error.strerror}. Check its permissions.") from None
    for child in children:
        if child.is_dir():
            yield from _walk(folder / child.name, f"{prefix}{child.name}/", above | {real})
        elif child.is_file() or child.is_symlink():  # A broken link is reported later, not dropped.
            yield prefix + child.name
