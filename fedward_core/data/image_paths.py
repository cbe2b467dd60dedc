"""Finding the file that a cell in a table's image column means."""

import filecmp
import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from fedward_core.data.images import PICTURE_SUFFIXES, is_image
from fedward_core.data.listing import Fault
from fedward_core.data.other_files import masks_among, unread_kind
from fedward_core.data.spelling import fold, plain_number
from fedward_core.data.walking import files_under

_NOT_FOUND = "image not found"
_MAX_COPIES = 8


class ImagePaths:
    """The images beside and below a table."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._prefix = f"{root}/".replace("//", "/")
        self.other_extensions: list[str] = []
        """The cells that were found only as a file with another extension."""

    def locate(self, written: str) -> tuple[str, str, Fault | None]:
        """The file's absolute path, its lasting name, and what is wrong if there is no such file.

        The path of a folder ends in a slash.
        """
        if not written:
            return "", "", Fault("no image", "it names no image. Fill it in, or remove the row.")
        if fault := unread_kind(written):
            return "", "", fault
        name = os.path.normpath(written.replace("\\", "/"))
        path = os.path.normpath(name if name.startswith("/") else self._prefix + name)
        name = name.removeprefix(self._prefix)
        if os.path.isfile(path):  # noqa: PTH113 (building a Path costs more than the look-up)
            return path, name, None
        matches = self._matches(fold(name))
        if folder := self._folder(name, path, matches):
            return f"{folder}/", folder.removeprefix(self._prefix), None
        if not matches and "/" in name and os.path.isfile(above := f"{self._root.parent}/{name}"):  # noqa: PTH113
            # The table has a folder of its own, beside that of the images.
            return os.path.normpath(above), name, None
        converted = name.lower().endswith((*PICTURE_SUFFIXES, ".dcm"))
        if not matches and converted and (matches := self._matches(fold(name).rpartition(".")[0])):
            self.other_extensions.append(written)
        if not matches:
            text = f'image "{written}" was not found under {self._root}. Add it, or correct the row.'
            return "", "", Fault(_NOT_FOUND, text)
        matches = [match for match in matches if match not in self._masks] or matches
        if fault := unread_kind(matches[0]):
            return "", "", fault
        # Some downloads hold each image twice. Which copy is meant does not matter then.
        first, *copies = (self._prefix + match for match in matches[: _MAX_COPIES + 1])
        if len(matches) > _MAX_COPIES or not all(filecmp.cmp(first, copy, shallow=False) for copy in copies):
            text = f'image "{written}" could be {" or ".join(matches[:3])}. Write its whole path.'
            return "", "", Fault("image name fits several files", text)
        return first, matches[0], None

    def _folder(self, name: str, path: str, files: list[str]) -> str:
        """The folder that holds a series, or the images of a case, if the cell names one.

        `files` also fit the cell. A folder called 7 outranks the slices called 7.dcm inside other folders.
        """
        if os.path.isdir(path):  # noqa: PTH112
            beside = any(file.startswith(f"{name}.") for file in files)
            return "" if beside or self._prefix.startswith(f"{path.rstrip('/')}/") else path
        matches = self._folders_by_ending.get(fold(name), set()) if len(files) != 1 else set()
        return self._prefix + min(matches) if len(matches) == 1 else ""

    @cached_property
    def _folders_by_ending(self) -> dict[str, set[str]]:
        """Every folder that holds images, under each way to leave out its leading folders."""
        endings = defaultdict(set)
        for folder in {name.rpartition("/")[0] for name in self._images}:
            parts = fold(folder).split("/")
            for start in range(len(parts)):
                endings["/".join(parts[start:])].add(folder)
        return endings

    def _matches(self, name: str) -> list[str]:
        """The files that have the longest ending in common with `name`."""
        parts = name.split("/")
        for start in range(len(parts)):
            if matches := self._by_ending.get("/".join(parts[start:])):
                return [match for match in matches if not start or self._may_be_moved(match, parts, start)]
        # A spreadsheet turns the name 000123 into the number 123.
        return self._by_ending.get(f"\0{plain_number(name).lstrip('0')}", [])

    def _may_be_moved(self, match: str, parts: list[str], start: int) -> bool:
        """Whether `match`, which ends in `parts[start:]`, can be the file that was at `parts` on another machine.

        It is not if the folders where the two paths part are siblings, such as left and right, or p7 and p8.
        """
        own = fold(match).split("/")[: start - len(parts)]
        if not own:
            return True
        written, found = parts[start - 1], own[-1]
        return written not in self._folders and re.sub(r"\d+", "", written) != re.sub(r"\d+", "", found)

    @cached_property
    def _images(self) -> list[str]:
        return [
            name for name in files_under(self._root) if unread_kind(name) or is_image(self._prefix + name)
        ]

    @cached_property
    def _masks(self) -> set[str]:
        return masks_among(self._images)

    @cached_property
    def _folders(self) -> set[str]:
        """The names of the folders that hold images themselves."""
        return {fold(name.split("/")[-2]) for name in self._images if "/" in name}

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """Every image under each way to shorten its path: no leading folders, no extension, any case."""
        endings = defaultdict(list)
        for name in self._images:
            parts = fold(name).split("/")
            stem = parts[-1].removesuffix(".gz").rpartition(".")[0]
            for start in range(len(parts)):
                endings["/".join(parts[start:])].append(name)
                if stem:
                    endings["/".join([*parts[start:-1], stem])].append(name)
            if stem.isdecimal():
                endings[f"\0{stem.lstrip('0')}"].append(name)
        return endings
