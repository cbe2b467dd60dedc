"""Taking images, or a patient who withdraws, out of a site's studies.

Only releases that are not yet computed change. Declared sizes, sampling rates, noise and saved answers stay as they
are, nothing is announced or refunded, and the influence that the images already had remains.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from clients.home import Home
from clients.inventory import Inventory
from clients.standing import standing_of
from fedward_core.data.archives import archive_of
from fedward_core.data.catalogue import Catalogue, Record
from fedward_core.data.images import files_of
from fedward_core.data.people import id_key
from fedward_core.data.references import name_of
from fedward_core.errors import DataError
from fedward_core.files import is_present, write_atomically
from fedward_core.plan import Plan
from fedward_core.schema import Schema

_WITHDRAWN = "withdrawn-patients.json"
_Test = Callable[[Record], bool]


class _WithdrawnPatients(Schema):
    format: Literal[1] = 1
    patients: tuple[str, ...] = ()


def drop(
    home: Home,
    study: Plan | None = None,
    *,
    patients: Sequence[str] = (),
    images: Sequence[str] = (),
    changed: bool = False,
) -> list[tuple[Plan, int]]:
    """Drop from one study, or from all that are open. Return how many images each study lost.

    `changed` drops the images that are no longer as approved. A patient who is dropped from all studies also stays
    out of later ones. If a name matches nothing, or a study would have no training image left, nothing is dropped.
    """
    plans = (
        [study]
        if study
        else [home.approved_plan(each) for each in home.studies() if not home.is_rehearsal(each)]
    )
    catalogues = [Catalogue.load(home.files_of(plan.study_id).catalogue_file) for plan in plans]
    tests = {f'patient "{each}"': _is_patient(each) for each in patients}
    tests |= {f'image "{each}"': _is_image(each) for each in images}
    for name, matches in tests.items():
        if not any(matches(record) for catalogue in catalogues for record in catalogue.records):
            raise DataError(
                f"{'That study has no' if study else 'No study approved here has the'} {name}, so nothing was dropped. "
                "Give a patient's id as the data has it, or an image's path. For later studies, change the data."
            )

    changes = []
    for plan, catalogue in zip(plans, catalogues, strict=True):
        if standing_of(home, plan) == "open":
            gone = Inventory.load(home, plan).changed(catalogue) if changed else set()
            kept = _without(catalogue, [*tests.values(), _is_among(gone)])
            if catalogue.split("train") and not kept.split("train"):
                raise DataError(
                    f'That would leave "{plan.settings.name}" no training image here, so nothing was dropped. If a '
                    "disk is not mounted, mount it. To leave the study, use `fedward site withdraw`."
                )
            changes.append((plan, kept, len(catalogue) - len(kept)))

    if patients and not study:
        withdrawn = _WithdrawnPatients(patients=tuple(dict.fromkeys((*_withdrawn_patients(home), *patients))))
        write_atomically(home.folder / _WITHDRAWN, withdrawn.model_dump_json(indent=2))
    for plan, kept, count in changes:
        if count:
            kept.save(home.files_of(plan.study_id).catalogue_file)
            home.files_of(plan.study_id).draft_file.unlink(missing_ok=True)
            home.log("dropped", study=plan.study_id, images=count, named=list(tests))
    return [(plan, count) for plan, _, count in changes]


def without_withdrawn_patients(home: Home, catalogue: Catalogue) -> Catalogue:
    """What a new study may use of `catalogue`."""
    keys = set(map(id_key, _withdrawn_patients(home)))
    return _without(catalogue, [lambda record: not keys.isdisjoint(_keys_of(record))]) if keys else catalogue


def _withdrawn_patients(home: Home) -> tuple[str, ...]:
    path = home.folder / _WITHDRAWN
    return _WithdrawnPatients.model_validate_json(path.read_bytes()).patients if is_present(path) else ()


def _without(catalogue: Catalogue, tests: Sequence[_Test]) -> Catalogue:
    kept = (record for record in catalogue.records if not any(matches(record) for matches in tests))
    return replace(catalogue, records=tuple(kept))


def _is_among(images: set[str]) -> _Test:
    return lambda record: record.image in images


def _is_patient(typed: str) -> _Test:
    key = id_key(typed)
    return lambda record: key in _keys_of(record)


def _keys_of(record: Record) -> set[str]:
    """Under `data.patient_ids=per_site` an id has its site in front, and may be typed with or without that."""
    return {id_key(record.patient), id_key(record.patient.removeprefix(f"{record.site}/"))}


def _is_image(typed: str) -> _Test:
    """By its reference, or by the path of any of its files. An archive's path does not stand for all it holds."""
    path = os.path.realpath(Path(typed).expanduser())

    def matches(record: Record) -> bool:
        names = [name_of(record.image), *(() if archive_of(record.image) else _files_left(record.image))]
        return any(os.path.realpath(name) == path for name in names)

    return matches


def _files_left(case: str) -> list[Path]:
    try:
        return files_of(case)
    except OSError, DataError:  # Its folder is gone.
        return []
