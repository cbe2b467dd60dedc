"""Telling from a column's header, or from the look of its ids, that they name less than a person."""

import re
from collections.abc import Iterable

from fedward_core.unit import Unit

# HAM10000 and the ISIC challenges number lesions like this, whatever a copy of their table calls the column.
_LESION_ID = re.compile(r"(HAM|BCN|MSK\d?|IL)_\d{7}")
_LESION_HEADER = re.compile(r"lesion|nodule|polyp|tumou?r", re.IGNORECASE)
_CASE_HEADER = re.compile(
    r"case|study|exam|accession|visit|encounter|series|scan|slide|specimen|sample|biopsy|video", re.IGNORECASE
)
_PERSON_HEADER = re.compile(r"patient|subject|participant|person|mrn", re.IGNORECASE)


def unit_of_ids(header: str, ids: Iterable[str]) -> Unit:
    """What the ids in the column called `header` stand for."""
    if any(map(_LESION_ID.fullmatch, ids)) or _LESION_HEADER.search(header):
        return "lesion"
    return "case" if _CASE_HEADER.search(header) and not _PERSON_HEADER.search(header) else "patient"
