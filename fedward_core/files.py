"""Files that can be relied on: a kill or a full disk leaves the old file or the new one, never half of one."""

import fcntl
import os
import tempfile
from pathlib import Path


def is_present(path: Path) -> bool:
    """Like `Path.exists`, but it raises if it may not look, so that a forbidden file is not taken for absent."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError, ValueError:
        return False
    return True


def write_atomically(path: Path, content: bytes | str, *, durable: bool = True) -> None:
    """Replace `path` with `content`, readable by its owner alone.

    If `durable`, wait for the disk, so that the file also survives a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    if durable:
        _sync_folder(path.parent)


def move_durably(source: Path, target: Path) -> None:
    """Rename a file within one file system, and wait for the disk."""
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
    _sync_folder(target.parent)


def _sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def append_line(path: Path, line: str) -> None:
    """Add a line to a log that its owner alone can read. A line that an earlier crash cut short is dropped."""
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        size = file.seek(0, os.SEEK_END)
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            file.truncate(path.read_bytes().rfind(b"\n") + 1)
        file.write(line.encode() + b"\n")


def whole_lines(path: Path) -> list[bytes]:
    """A log's finished lines; none if it does not exist yet."""
    return path.read_bytes().split(b"\n")[:-1] if is_present(path) else []
