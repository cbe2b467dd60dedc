"""Decoding and hashing images once: a file that has not changed since then costs a `stat` and a look-up."""

import hashlib
import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from fedward_core.data.catalogue import Catalogue
from fedward_core.data.images import files_of
from fedward_core.data.inspection import Inspected, inspect_images
from fedward_core.errors import DataError
from fedward_core.inputs import Inspection, input_for
from fedward_core.settings import ModelSettings

_TABLE = """CREATE TABLE IF NOT EXISTS seen (
    key BLOB PRIMARY KEY, stamp TEXT NOT NULL, digest TEXT NOT NULL, note TEXT NOT NULL, parts TEXT NOT NULL
) WITHOUT ROWID"""


def stamp_of(image: str) -> str:
    """Text that changes whenever the image's files do. Empty if one of them is gone.

    It holds the time of the last change of status, which no ordinary program can set back.
    """
    try:
        statuses = [file.stat() for file in files_of(image)]
    except OSError, DataError:
        return ""
    return ";".join([f"{s.st_size} {s.st_mtime_ns} {s.st_ctime_ns} {s.st_ino}" for s in statuses])


class Inspector:
    """Inspects images as `model` reads them, and remembers the sound ones in a file under `cache`."""

    def __init__(self, model: ModelSettings, cache: Path) -> None:
        self._input = input_for(model)
        self._path = cache / "inspected-1.sqlite"
        self._rules = json.dumps([model.input, model.decoding, model.window])
        self.stamps: dict[str, str] = {}
        """Each inspected image's stamp, taken before it was read."""

    def inspect_catalogue(self, catalogue: Catalogue) -> Inspected:
        """Every image's digest, and the unreadable ones and duplicates as problems."""
        return inspect_images(catalogue, self.inspect_all)

    def inspect_all(self, images: Sequence[str]) -> list[Inspection]:
        """As `Input.inspect_all`, but only new and changed images are read."""
        self.stamps |= {image: stamp_of(image) for image in images}
        found = self._remembered(images)
        if unseen := [image for image in images if image not in found]:
            fresh = dict(zip(unseen, self._input.inspect_all(unseen), strict=True))
            self._remember(fresh)
            found |= fresh
        return [found[image] for image in images]

    def _remembered(self, images: Sequence[str]) -> dict[str, Inspection]:
        found = {}
        # The file only saves time, so one that cannot be used is passed over.
        with suppress(sqlite3.Error, OSError), closing(self._open()) as database:
            database.execute("BEGIN")
            query = "SELECT digest, note, parts FROM seen WHERE key = ? AND stamp = ?"
            for image in images:
                if row := database.execute(query, (self._key(image), self.stamps[image])).fetchone():
                    found[image] = Inspection(row[0], note=row[1], part_digests=tuple(row[2].split()))
        return found

    def _remember(self, fresh: dict[str, Inspection]) -> None:
        rows = [
            (self._key(image), self.stamps[image], seen.digest, seen.note, " ".join(seen.part_digests))
            for image, seen in fresh.items()
            if self.stamps[image] and not seen.fault
        ]
        with suppress(sqlite3.Error, OSError), closing(self._open()) as database, database:
            database.executemany("REPLACE INTO seen VALUES (?, ?, ?, ?, ?)", rows)

    def _key(self, image: str) -> bytes:
        """A hash, because a path may name a patient."""
        return hashlib.sha256(f"{self._rules} {image}".encode(errors="surrogateescape")).digest()

    def _open(self) -> sqlite3.Connection:
        if not self._path.exists():
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
        database = sqlite3.connect(self._path, timeout=60)
        try:
            database.execute("PRAGMA synchronous = OFF")
            database.execute(_TABLE)
        except sqlite3.Error:
            database.close()
            raise
        return database
