"""Keeping logs to a size. A journal is a record, so its older parts are kept; a service's output is dropped."""

import gzip
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedward_core.files import whole_lines, write_atomically

MAX_BYTES = 4 * 2**20
KEPT_OUTPUTS = 3


def rotate_journal(path: Path) -> None:
    """Once `log.jsonl` is large, it becomes `old-logs/log.000001.jsonl`, and the part before it is compressed.

    The newest part stays uncompressed, as a writer that opened it before the move may still add a line.
    """
    if not _is_large(path):
        return
    parts = _older_parts(path)
    number = int(parts[-1].name.split(".")[1]) + 1 if parts else 1
    (folder := path.parent / "old-logs").mkdir(mode=0o700, exist_ok=True)
    path.rename(folder / f"{path.stem}.{number:06}{path.suffix}")
    for part in parts:
        if part.suffix != ".gz":
            write_atomically(part.with_name(f"{part.name}.gz"), gzip.compress(part.read_bytes()))
            part.unlink()


def newest_first(path: Path, *events: str, parts: int | None = None) -> Iterator[dict[str, Any]]:
    """A journal's entries of these kinds, from all its parts or the latest `parts`. Each is read only when reached."""
    marks = [f'"event": {json.dumps(event)}'.encode() for event in events]
    for part in (path, *reversed(_older_parts(path)))[:parts]:
        lines = (
            gzip.decompress(part.read_bytes()).split(b"\n")[:-1]
            if part.suffix == ".gz"
            else whole_lines(part)
        )
        for line in reversed(lines):
            if any(mark in line for mark in marks) and (entry := json.loads(line))["event"] in events:
                yield entry


def rotate_output(path: Path) -> None:
    """Copy a large log to `NAME.1` and empty it, since the service that writes it keeps it open."""
    if not _is_large(path):
        return
    for number in range(KEPT_OUTPUTS - 1, 0, -1):
        if (older := path.with_name(f"{path.name}.{number}")).exists():
            older.replace(path.with_name(f"{path.name}.{number + 1}"))
    try:
        shutil.copy(path, path.with_name(f"{path.name}.1"))
    finally:
        os.truncate(path, 0)


def _is_large(path: Path) -> bool:
    return path.exists() and path.stat().st_size > MAX_BYTES


def _older_parts(path: Path) -> list[Path]:
    """Oldest first. A kill during compression leaves a part in both forms, and it counts once."""
    found = sorted(path.parent.glob(f"old-logs/{path.stem}.*"))
    return list({part.name.removesuffix(".gz"): part for part in found}.values())
