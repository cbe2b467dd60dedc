"""What a frozen backbone's features are like, remembered so that a study of cached features never loads it.

The notes are in the user's cache folder. They hold nothing about any image, and can be deleted at any time.
"""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Self

from platformdirs import user_cache_path

from fedward_core.files import write_atomically
from fedward_core.schema import Schema
from fedward_core.settings import ModelSettings, Pin

_VERSION = 2
"""Raise it when the fields change, or how a backbone's usual blocks are chosen."""


class Outline(Schema):
    """All that the rest of a study needs to know of its backbone."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    width: int
    taps: tuple[int, ...]
    parts: tuple[str, ...]
    """As `Pooling.parts`."""
    pin: Pin | None
    weights: str
    """Their SHA-256 digest."""
    file: str | None
    stamp: tuple[int, ...]
    """The size and times of `file`, by which a change is noticed."""

    @classmethod
    def recall(cls, settings: ModelSettings, weights_folder: Path | None) -> Self | None:
        """The note on these settings, if the weights that it was made from are still here and unchanged."""
        with suppress(OSError, ValueError):
            note = cls.model_validate_json(_path(settings).read_bytes())
            if settings.pin not in (None, note.pin):
                return None
            if settings.weights_sha256:  # Each home has its own copy, whose digest is checked on loading.
                here = weights_folder and (weights_folder / f"{note.weights}.safetensors").is_file()
                return note if here else None
            return note if note.file and stamp_of(Path(note.file)) == note.stamp else None
        return None

    def remember(self, settings: ModelSettings) -> None:
        """Weights that come from no file follow from a seed or from code, and get no note."""
        if self.file:
            with suppress(OSError):
                write_atomically(_path(settings), self.model_dump_json(), durable=False)


def stamp_of(file: Path | None) -> tuple[int, ...]:
    """It changes with the file and, in the hub's cache, when a newer revision is downloaded beside it."""
    if file is None:
        return ()
    status = file.stat()
    revisions = [folder.stat().st_mtime_ns for folder in file.parents if folder.name == "snapshots"]
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, *revisions


def _path(settings: ModelSettings) -> Path:
    shaping = {"name", "pretrained", "weights_sha256", "image_size", "feature_blocks", "pooling", "focus"}
    key = hashlib.sha256(settings.model_dump_json(include=shaping).encode()).hexdigest()
    return user_cache_path("fedward") / "backbones" / f"v{_VERSION}-{key[:32]}.json"
