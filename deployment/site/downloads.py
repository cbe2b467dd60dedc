"""Fetching a study's files from the gateway. Nothing is kept before it has been checked."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from clients.home import Home
from deployment.link.downloads import (
    LISTING_PATH,
    PIECE_PATH,
    WEIGHTS,
    FileList,
    ListedFile,
    ListingRequest,
    PieceRequest,
)
from deployment.link.weights import weights_of
from deployment.site.uplink import Uplink
from fedward_core.bars import track
from fedward_core.errors import IntegrityError, StudyError, UnreachableError
from fedward_core.folders import RunFolder
from fedward_core.plan import Plan
from fedward_core.text import size

MAX_PLAN_BYTES = 4 * 2**20
SPARE_BYTES = 2**28
"""A download leaves this much of the disk free, so that the site can still record what it spends."""
_EVIDENCE_RETRIES = 2
_PLAN = RunFolder(Path()).plan_file.name


class StudyFiles:
    """What the coordinator holds of one study for this site."""

    def __init__(self, link: Uplink, study: str) -> None:
        self._link = link
        self._study = study
        self._listing = self._list()

    def plan(self) -> Plan:
        if self._listed(_PLAN).size > MAX_PLAN_BYTES:
            raise IntegrityError(f"The coordinator's plan is over the limit of {size(MAX_PLAN_BYTES)}.")
        try:
            return Plan.model_validate_json(b"".join(self._pieces(_PLAN)))
        except ValueError:
            raise IntegrityError(
                "The coordinator sent a plan that cannot be read. Compare your versions."
            ) from None

    def save_weights(self, home: Home, plan: Plan) -> None:
        """Fetch those that the plan names and the home lacks. The plan's digests vouch for them."""
        for name, digest in missing_weights(home, plan).items():
            self._save(WEIGHTS + name, home.weights / name, digest)

    def save_evidence(self, copy: Path) -> None:
        """Replace the folder `copy` with the study's run folder, as far as an audit reads it."""
        # The coordinator writes its evidence again after each late record, which may fall into a download.
        for _ in range(_EVIDENCE_RETRIES):
            with suppress(UnreachableError):
                self._save_listed_evidence(copy)
                return
            self._listing = self._list()
        self._save_listed_evidence(copy)

    def _list(self) -> FileList:
        return self._link.ask(LISTING_PATH, ListingRequest(study=self._study), FileList)

    def _save_listed_evidence(self, copy: Path) -> None:
        if self._listing.withheld:
            raise StudyError(f"The coordinator sent no evidence. {self._listing.withheld}")
        with tempfile.TemporaryDirectory(dir=copy.parent, prefix=".draft-") as scratch:
            for name in self._listing.files:
                if not name.startswith(WEIGHTS):
                    self._save(name, Path(scratch, "new", name))
            if RunFolder(Path(scratch, "new")).plan().study_id != self._study:
                raise IntegrityError("The coordinator sent the evidence of another study.")
            if copy.exists():
                copy.rename(Path(scratch, "old"))
            Path(scratch, "new").rename(copy)

    def _save(self, name: str, path: Path, digest: str | None = None) -> None:
        total = self._listed(name).size
        path.parent.mkdir(parents=True, exist_ok=True)
        if total > shutil.disk_usage(path.parent).free - SPARE_BYTES:
            raise StudyError(f"{path.parent} has no room for {name} ({size(total)}). Free some space.")
        hashed = hashlib.sha256()
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as scratch:
            with (
                Path(scratch, "file").open("wb") as file,
                track(f"Fetching {name[:20]} (kB)", total // 1000) as advance,
            ):
                for piece in self._pieces(name):
                    hashed.update(piece)
                    file.write(piece)
                    advance(len(piece) // 1000)
                file.flush()
                os.fsync(file.fileno())
            if digest not in (None, hashed.hexdigest()):
                raise IntegrityError(
                    f"The coordinator's {name} is not the file that the plan names. Tell it so."
                )
            Path(scratch, "file").replace(path)

    def _listed(self, name: str) -> ListedFile:
        if name not in self._listing.files:
            remedy = (
                "Get the file, and add it with `fedward site weights`." if name.startswith(WEIGHTS) else ""
            )
            raise StudyError(f"The coordinator does not have {name}. {remedy or self._listing.withheld}")
        return self._listing.files[name]

    def _pieces(self, name: str) -> Iterator[bytes]:
        listed = self._listed(name)
        offset = 0
        while offset < listed.size:
            response = self._link.post(
                PIECE_PATH, PieceRequest(study=self._study, name=name, listed=listed, offset=offset)
            )
            if response.status != HTTPStatus.OK or not 0 < len(response.body) <= listed.size - offset:
                raise UnreachableError(f"{name} changed at the coordinator while it was fetched. Try again.")
            offset += len(response.body)
            yield response.body


def missing_weights(home: Home, plan: Plan) -> dict[str, str]:
    """The digest of each file that the plan names and the home lacks, by its name."""
    return {name: digest for name, digest in weights_of(plan).items() if not (home.weights / name).exists()}
