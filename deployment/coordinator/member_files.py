"""The files of a study that the gateway hands to its members, and to nobody else."""

from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path

from clients.home import Home
from contracts.history import History
from deployment.coordinator.home import CoordinatorHome
from deployment.link.downloads import PIECE_BYTES, WEIGHTS, FileList, ListedFile, ListingRequest, PieceRequest
from deployment.link.transport import Response
from deployment.link.weights import weights_of
from fedward_core.folders import RunFolder
from fedward_core.plan import Plan


def listing(home: CoordinatorHome, site: str, request: ListingRequest) -> Response:
    """Answer a site that asks which files of a study it may have."""
    paths, withheld = _files_for(home, site, request.study)
    files = {}
    for name, path in paths.items():
        with suppress(FileNotFoundError):
            files[name] = _described(path)
    return Response(HTTPStatus.OK, FileList(files=files, withheld=withheld).model_dump_json().encode())


def piece(home: CoordinatorHome, site: str, request: PieceRequest) -> Response:
    """Answer a site that asks for a part of one of those files."""
    path = _files_for(home, site, request.study)[0].get(request.name)
    if path is None or not path.is_file():
        return Response(HTTPStatus.NOT_FOUND)
    with path.open("rb") as file:
        if _described(path) != request.listed:
            return Response(HTTPStatus.CONFLICT)
        file.seek(min(request.offset, request.listed.size))
        return Response(HTTPStatus.OK, file.read(PIECE_BYTES))


def _files_for(home: CoordinatorHome, site: str, study: str) -> tuple[dict[str, Path], str]:
    """The paths by name, and the reason if the evidence is not among them."""
    run = next((run for run, plan in home.plans_naming(site).items() if plan.study_id == study), None)
    if run is None:
        return {}, "The coordinator has no such study for this site."
    folder = RunFolder(run)
    plan = home.plan_of(run)
    files = {WEIGHTS + name: Home(home.folder).weights / name for name in weights_of(plan)}
    files[folder.plan_file.name] = folder.plan_file
    if not folder.evidence_file.exists():
        return files, "The study has not ended, so it has no evidence yet."
    history = _history(run, folder.evidence_file.stat().st_mtime_ns)
    if not _may_hold_the_models(plan, history, site):
        return files, "The study's models are not encrypted, and are not all this site's to read."
    evidence = [folder.ledger_file, folder.evidence_file, folder.summary_file, folder.released_file]
    evidence += [folder.store.path(each.digest) for group in plan.groups for each in history.versions(group)]
    return files | {path.relative_to(run).as_posix(): path for path in evidence}, ""


def _may_hold_the_models(plan: Plan, history: History, site: str) -> bool:
    return plan.settings.encryption.enabled or (len(plan.groups) == 1 and site not in history.removed)


def _described(path: Path) -> ListedFile:
    found = path.stat()
    return ListedFile(size=found.st_size, modified=found.st_mtime_ns)


@lru_cache(maxsize=4)
def _history(run: Path, _modified: int) -> History:
    return History.load(run)
