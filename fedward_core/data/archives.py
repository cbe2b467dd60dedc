"""Images inside an `.npz`: how they are named, and reading them without unpacking twice."""

import functools
import hashlib
import os
import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

MAX_BYTES_IN_MEMORY = 64 * 2**20

_REFERENCE = re.compile(r"(.+\.npz)::(\w+)/(\d+)", re.IGNORECASE | re.DOTALL)


def reference(archive: Path, array: str, index: int) -> str:
    return f"{archive}::{array}/{index}"


def archive_of(image: str) -> Path | None:
    """The `.npz` that holds `image`, or None if it names a file of its own."""
    match = _REFERENCE.fullmatch(image)
    return _path(match[1]) if match else None


def archived_pixels(image: str) -> NDArray[Any] | None:
    """The pixels that `image` refers to, or None if it names a file of its own."""
    match = _REFERENCE.fullmatch(image)
    if match is None:
        return None
    archive = _path(match[1])
    status = archive.stat()
    return _array(archive, match[2], status.st_mtime_ns, status.st_size)[int(match[3])]


def shape_of(archive: Path, array: str) -> tuple[int, ...]:
    """An array's shape, from its header alone."""
    with zipfile.ZipFile(archive) as packed, packed.open(f"{array}.npy") as member:
        np.lib.format.read_magic(member)
        return np.lib.format.read_array_header_1_0(member)[0]


_path = functools.lru_cache(maxsize=8)(Path)


@functools.lru_cache(maxsize=6)
def _array(archive: Path, array: str, *_version: int) -> NDArray[Any]:
    with zipfile.ZipFile(archive) as packed:
        entry = packed.getinfo(f"{array}.npy")
        with packed.open(entry) as member:
            if entry.file_size <= MAX_BYTES_IN_MEMORY:
                return np.lib.format.read_array(member)
            cache = user_cache_path("fedward") / "arrays"
            key = hashlib.sha256(ascii((str(archive), array)).encode()).hexdigest()
            unpacked = cache / f"{key}-{entry.CRC}-{entry.file_size}.npy"
            if not unpacked.exists():
                cache.mkdir(parents=True, exist_ok=True, mode=0o700)
                for outdated in set(cache.glob(f"{key}-*")) - {unpacked}:
                    outdated.unlink(missing_ok=True)
                with tempfile.TemporaryDirectory(dir=cache, prefix=".draft-") as folder:
                    draft = Path(folder) / unpacked.name
                    draft.touch(mode=0o600)
                    with draft.open("wb") as file:
                        shutil.copyfileobj(member, file, 2**22)
                        file.flush()
                        os.fsync(file.fileno())
                    draft.replace(unpacked)
    return np.load(unpacked, mmap_mode="r")
