"""Finding image files, and reading a folder of class folders into entries."""

import os
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from fedward_core.data import breakhis
from fedward_core.data.images import is_image
from fedward_core.data.layouts import Folders, Meaning, detect_layout, stated_layout, unexplained
from fedward_core.data.listing import Entry, Fault, Listing, Split
from fedward_core.data.other_files import masks_among, unread_kind
from fedward_core.data.spelling import some
from fedward_core.data.splits import split_named
from fedward_core.data.walking import files_under
from fedward_core.errors import DataError
from fedward_core.files import is_present
from fedward_core.settings import DataSettings

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")


def find_images(paths: Sequence[Path]) -> list[Path]:
    """The files among `paths`, and the images under the folders among them, sorted and each once."""
    found: set[Path] = set()
    for path in paths:
        if path.is_dir():
            images = [path / name for name in files_under(path) if is_image(f"{path}/{name}")]
            if not images:
                raise DataError(f"{path} holds no JPEG, PNG, TIFF, DICOM or NIfTI image. Check the path.")
            found.update(images)
        elif is_present(path) and path.is_file():
            found.add(path)
        else:
            raise DataError(f"{path} is not a file or a folder. Check the path.")
    return sorted(found)


def list_folder(root: Path, settings: DataSettings, classes: Sequence[str]) -> Listing:
    """One entry for each image under `root`, with what the folders above it say."""
    spellings = [*classes, *settings.aliases] if classes else []
    names, ignored, notes = _examples_under(root, settings, spellings)
    stated = {name: label for name in names if (label := breakhis.label_in(name, classes))}
    tree = {_folders_of(name) for name in names if name not in stated}
    tables = [name for name in ignored if name.lower().endswith(_TABLE_SUFFIXES)]
    hint = f" The folder holds {some(tables)}: to use a table, set data.path to it." if tables else ""
    try:
        layout = stated_layout(settings.layout) if settings.layout else detect_layout(tree, spellings)
    except DataError as error:
        raise DataError(f"{root}: {error}{hint}") from None
    if not settings.layout and (note := unexplained(tree, layout)):
        notes.append(note)

    per_folder = settings.patient_ids == "per_folder"
    meanings = {folders: layout.meaning_of(folders, ids_per_folder=per_folder) for folders in tree}
    entries = []
    for name in names:
        if name in stated:
            meaning = Meaning(stated[name], split=split_named(name.partition("/")[0]))
        else:
            meaning = meanings[_folders_of(name)]
        entry = Entry(
            name, f"{root}/{name}", name, meaning.label, meaning.owner, meaning.fallback, meaning.site
        )
        entry.split = meaning.split or ""
        if fault := unread_kind(name):
            entry = replace(entry, image="", fault=fault)
        elif not os.path.exists(entry.image):  # noqa: PTH110 (building a Path costs more than the look-up)
            fault = Fault("broken link", "it is a link to a missing file. Mend it, or remove it.")
            entry = replace(entry, image="", fault=fault)
        elif layout.split is not None and not meaning.split:
            text = "it is outside the train, val and test folders. Move it into one, or see data.exclude."
            entry.fault = Fault("outside the split folders", text)
        elif not meaning.label:
            text = f"it is in no class folder. Move it into one, or give a table of labels instead.{hint}"
            entry.fault = Fault("in no class folder", text)
        entries.append(entry)
    if ids := _ids_under_several_classes(meanings, below=layout.label):
        notes.append(
            f"Patient folders named {some(ids)} are in several class folders, and each name was taken as one "
            "person. If each class folder numbers its own patients, set data.patient_ids=per_folder."
        )
    return Listing(entries, notes=tuple(notes), lacks=_absent_splits(root, entries, layout.split))


def _examples_under(
    root: Path, settings: DataSettings, classes: Sequence[str]
) -> tuple[list[str], list[str], list[str]]:
    """The images that are examples, the files that are not images, and notes on all that was left out."""
    names: list[str] = []
    others: list[str] = []
    excluded: list[str] = []
    for name in files_under(root):
        if any(fnmatchcase(name, pattern) or name.startswith(f"{pattern}/") for pattern in settings.exclude):
            excluded.append(name)
        else:
            (names if unread_kind(name) or is_image(f"{root}/{name}") else others).append(name)
    masks = masks_among(names, classes)
    if len(masks) == len(names):  # A study may be of masks alone.
        masks = set()
    left_out = {
        "Ignored files that are not images": others,
        f"Left out {len(masks):,} segmentation masks": sorted(masks),
        "Left out what data.exclude names": excluded,
    }
    notes = [f"{what}: {some(files)}." for what, files in left_out.items() if files]
    return [name for name in names if name not in masks], others, notes


def _folders_of(name: str) -> Folders:
    return tuple(name.split("/")[:-1])


def _ids_under_several_classes(meanings: dict[Folders, Meaning], *, below: int | None) -> list[str]:
    labels: dict[str, set[str]] = {}
    for folders, meaning in meanings.items():
        if (owner := meaning.owner or meaning.fallback) and owner.id in folders[below or 0 :]:
            labels.setdefault(owner.id, set()).add(meaning.label)
    return sorted(id_ for id_, own in labels.items() if len(own) > 1)


def _absent_splits(root: Path, entries: list[Entry], depth: int | None) -> tuple[Split, ...]:
    """The held-out splits that have no folder. An empty folder counts, so that its last image can be removed."""
    named = {entry.split for entry in entries}
    if depth is not None:
        for above in {_folders_of(entry.name)[:depth] for entry in entries if entry.split}:
            beside = (child for child in root.joinpath(*above).iterdir() if child.is_dir())
            named |= {split_named(child.name) or "" for child in beside}
    held_out: tuple[Split, ...] = ("val", "test")
    return tuple(split for split in held_out if split not in named) if "train" in named else ()
