"""Telling from a header, a folder's name or the look of an id whether it stands for a person or for less."""

import re
from collections.abc import Iterable

from fedward_core.unit import Unit

# HAM10000 and the ISIC challenges number lesions like this, whatever a copy of their table calls the column.
_LESION_ID = re.compile(r"(HAM|BCN|MSK\d?|IL)_\d{7}")
_LESION_HEADER = re.compile(r"lesion|nodule|polyp|tumou?r", re.IGNORECASE)
_CASE_HEADER = re.compile(
    r"case|study|exam|accession|visit|encounter|series|scan|slide|specimen|sample|biopsy|video|eye",
    re.IGNORECASE,
)
_PERSON_HEADER = re.compile(r"patient|subject|participant|person|mrn|submitter", re.IGNORECASE)
# pT1 and pT2 are tumour stages, so the shortest words need two digits.
_PATIENT_FOLDER = re.compile(
    r"(patient|subject|participant|person)([ _-]?(id|no|nr))?(\d.*|[ _#-]+([a-z]{0,3}[_-]?\d.*|[a-z]{1,2}))"
    r"|(sub|subj|pat|pt|pid|mrn)[ _-]?\d{2,}",
    re.IGNORECASE,
)


def unit_of_ids(header: str, ids: Iterable[str]) -> Unit:
    """What the ids in the column called `header` stand for."""
    if any(map(_LESION_ID.fullmatch, ids)) or _LESION_HEADER.search(header):
        return "lesion"
    return "case" if _CASE_HEADER.search(header) and not _PERSON_HEADER.search(header) else "patient"


def names_a_patient(folder: str) -> bool:
    """Whether a folder's name says that it is one person's, as `patient00001` and `sub-07` do."""
    return _PATIENT_FOLDER.fullmatch(folder) is not None
