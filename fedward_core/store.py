"""The content-addressed store: each file is named for the SHA-256 of its bytes, as the ledger records it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from fedward_core.errors import IntegrityError
from fedward_core.files import is_present, write_atomically


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Store:
    folder: Path

    def path(self, digest: str) -> Path:
        return self.folder / bytes.fromhex(digest).hex()  # A digest from a message cannot name another path.

    def put(self, content: bytes) -> str:
        digest = digest_of(content)
        write_atomically(self.path(digest), content)
        return digest

    def get(self, digest: str) -> bytes:
        path = self.path(digest)
        if not (is_present(path) and path.is_file()):
            raise IntegrityError(f"{path} is missing. Restore it from a backup.")
        content = path.read_bytes()
        if digest_of(content) != digest:
            raise IntegrityError(f"{path} was altered: its bytes no longer hash to its name.")
        return content

    def keep_only(self, digests: set[str]) -> None:
        for path in self.folder.glob("*"):
            if path.name not in digests:
                path.unlink(missing_ok=True)

    def remove(self, digest: str) -> None:
        self.path(digest).unlink(missing_ok=True)
