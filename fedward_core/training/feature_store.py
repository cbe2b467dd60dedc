"""The folder in which a site keeps its images' features. They are patient data.

`CACHE/v2-EXTRACTOR-PRECISION/` holds `.npz` shards of `keys` (image fingerprints), `images` (where each was read)
and `features`. A shard is written atomically, so processes share the folder without a lock, and a kill loses only
the shards under way.
"""

import hashlib
import io
import os
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedward_core.errors import PlanError
from fedward_core.files import write_atomically

USUAL_LIMIT_GB = 10


@dataclass(frozen=True)
class FeatureStore:
    """The shards of every extractor. `kind` names one extractor's folder."""

    folder: Path

    def read(self, kind: str, wanted: set[str]) -> dict[str, np.ndarray]:
        """The features of those `wanted` fingerprints that are here."""
        found: dict[str, np.ndarray] = {}
        for path in sorted(self.folder.glob(f"{kind}/*.npz")):
            with _passing_over_damage(), _opened(path) as shard:
                keys = shard["keys"].astype(str).tolist()
                if places := [place for place, key in enumerate(keys) if key in wanted]:
                    found.update(
                        zip((keys[place] for place in places), shard["features"][places], strict=True)
                    )
                    os.utime(path)  # `prune` goes by this.
        return found

    def write(self, kind: str, keys: Sequence[str], files: Sequence[Path], features: np.ndarray) -> None:
        """Add a shard."""
        (self.folder / kind).mkdir(mode=0o700, parents=True, exist_ok=True)
        name = hashlib.sha256("".join(keys).encode()).hexdigest()[:32]
        places = [str(file.absolute()) for file in files]
        arrays = {"keys": np.array(keys, "S"), "images": np.array(places), "features": features}
        _save(self.folder / kind / f"{name}.npz", arrays)

    def prune(self) -> None:
        """Delete the shards that were used longest ago, until the rest are within the limit."""
        room = size_limit()
        for path, status in sorted(self._shards(), key=lambda shard: -shard[1].st_mtime_ns):
            room -= status.st_size
            if room < 0:
                path.unlink(missing_ok=True)

    def remove(self, unwanted: Callable[[str, str], bool]) -> int:
        """Delete the rows for whose fingerprint and image `unwanted` is true. Returns how many images those were.

        Damaged shards, and drafts that a killed process left, go too: they may hold the same images.
        """
        removed: set[str] = set()
        for path in [*self.folder.glob("v*/*.npz"), *self.folder.glob("v*/.draft-*")]:
            arrays = {}
            with _passing_over_damage(), _opened(path) as shard:
                arrays = dict(shard) if path.suffix == ".npz" else {}
            keys = arrays.get("keys", np.zeros(0)).astype(str)
            images = arrays.get("images", [""] * len(keys))  # fedward 0.1 did not record them.
            doomed = np.array(list(map(unwanted, keys, images, strict=True)), bool)
            removed.update(keys[doomed])
            if doomed.all():
                path.unlink(missing_ok=True)
            elif doomed.any():
                _save(path, {name: values[~doomed] for name, values in arrays.items()})
        return len(removed)

    def bytes_by_source(self) -> Counter[str]:
        """The space taken, by the folder that the images were read from."""
        sizes: Counter[str] = Counter()
        for path, status in self._shards():
            source = "(not recorded)"
            with _passing_over_damage(), _opened(path) as shard:
                source = os.path.commonpath([Path(image).parent for image in shard["images"]])
            sizes[source] += status.st_size
        return sizes

    def _shards(self) -> Iterator[tuple[Path, os.stat_result]]:
        for path in self.folder.glob("v*/*.npz"):
            with suppress(FileNotFoundError):  # Another process may be pruning.
                yield path, path.stat()


def size_limit() -> int:
    """In bytes. `FEDWARD_CACHE_GB` sets it."""
    given = os.environ.get("FEDWARD_CACHE_GB") or str(USUAL_LIMIT_GB)
    with suppress(ValueError, OverflowError):
        if float(given) >= 0:
            return int(float(given) * 1e9)
    raise PlanError(f'FEDWARD_CACHE_GB is "{given}". Set it to a number of gigabytes, such as 10.')


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as file, np.load(file) as shard:
        yield shard


def _passing_over_damage() -> suppress:
    """The archive's own checksums show damage. The images of such a shard are extracted again."""
    return suppress(OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile)


def _save(path: Path, arrays: dict[str, Any]) -> None:
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_atomically(path, content.getvalue())
