"""Listing the files under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from fedward_core.data.listing import MAX_IMAGES
from fedward_core.decoding.formats import is_stray
from fedward_core.errors import DataError


def files_under(root: Path) -> list[str]:
    """Sorted relative paths, without hidden files and what operating systems leave behind."""
    names = []
    for name in _walk(root, "", frozenset()):
        names.append(name)
        if len(names) > MAX_IMAGES:
            raise DataError(f"{root} holds over {MAX_IMAGES:,} files. Keep the data in a folder of its own.")
    return sorted(names)


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in above:  # A link back to a folder that is already being read.
        return
    try:
        with os.scandir(folder) as scan:
            children = [child for child in scan if not is_stray(child.name)]
    except OSError as error:
        raise DataError(f"{folder} cannot be listed: {error.strerror}. Check its permissions.") from None
    for child in children:
        if child.is_dir():
            yield from _walk(folder / child.name, f"{prefix}{child.name}/", above | {real})
        elif child.is_file() or child.is_symlink():  # A broken link is reported later, not dropped.
            yield prefix + child.name
