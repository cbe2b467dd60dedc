"""Which of a table's columns holds the image, the label, the patient, the hospital and the split."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from fedward_core.data.spelling import fold, is_missing, some, tidy, words_in
from fedward_core.data.splits import split_named
from fedward_core.errors import DataError
from fedward_core.settings import Columns

_ID = "(id|no|nr|num|number|code|uid|key|identifier|pseudonym|barcode|hash|#)"
_CODED = "(anon|anonymi[sz]ed|pseudo|pseudonymi[sz]ed|deid|deidentified|hashed|coded|study|unique|bcr)?"
# Patterns for headers without their spaces and underscores. The first one that fits is taken.
_USUAL_HEADERS = {
    "image": (
        *("image", "imagepath", "filepath", "path", "filename", "file", "imagename", "imageid"),
        *("(image|img)(s|index|file|filename|filepath)?", "img(path|name|id)", "fname|(dicom|png|jpg)path"),
        *("(isic|dicom|file)id|idcode|sopinstanceuid", "id"),
    ),
    "label": (
        *("label", "class", "diagnosis", "dx", "labels|classes|diagnoses", "findings?(labels?)?"),
        *("(class|label)name|classlabel", "target", "category|groundtruth|pathology"),
        "(dr|isup|kl)?grade|severity|level|stage",
    ),
    "patient": (
        *("patient", "patientid", "subject", "subjectid"),
        f"{_CODED}(patient|subject|participant|person|individual|donor)(anon)?{_ID}?",
        f"{_CODED}((pat|pt|subj|patienten){_ID}|mrn|empi|medicalrecord{_ID}|(nhs|hospital)(no|number))",
        *("pid|casesubmitterid", "patients?name"),
    ),
    "group": (
        *("caseid", "lesionid", f"(case|lesion|nodule|polyp|tumou?r){_ID}"),
        f"(study|exam|examination|accession|visit|encounter)(instance)?{_ID}|accession",
        f"(specimen|biopsy|slide|series|scan|video)(instance)?{_ID}",
    ),
    "site": (
        *("hospital(name)?", "institution(name)?", "(medical)?cent(re|er)(name)?|clinic(name)?|facility"),
        *("(hospital|institution|cent(re|er)|clinic|facility)(id|code)", "site", "site(id|name|code)"),
    ),
    "split": ("split", "(data|dataset|traintest)split|set|subset|partition|fold|usage|phase|dataset"),
    "case": ("case",),
}
_BODY_WORDS = (
    "abdomen acral ankle antrum arm axilla back bladder body bone brain breast buttock cecum cervix cheek chest "
    "colon duodenum ear elbow esophagus extremity eye face finger foot forearm forehead genital hand head hip "
    "ileum kidney knee left leg limb lip liver lung lymph nail neck nose oesophagus oral ovary palm palms pancreas "
    "pelvis prostate rectum right scalp shoulder sigmoid skin soles spine stomach thigh thorax thyroid toe tongue "
    "torso trunk wrist"
)
_BODY_PARTS = frozenset(_BODY_WORDS.split())


@dataclass
class Places:
    """Where each role's column stands in the header.

    `group` is a column of lesion or case ids, which counts only where no patient is named.
    """

    of: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def bare(header: str) -> str:
    """A header without what does not matter in it: case, spaces, underscores and a leading #."""
    return re.sub(r"^#|[ _.:-]", "", fold(header))


def candidates(role: str, header: Sequence[str], columns: Columns) -> list[int]:
    """The places of the columns that could play `role`, best first."""
    cells = [bare(cell) for cell in header]
    chosen = getattr(columns, role, role)
    patterns = _USUAL_HEADERS[role] if chosen == role else (re.escape(bare(chosen)),)
    if chosen == role == "site":
        if "site" in columns.model_fields_set:
            patterns = ("site", *patterns)
        if {"lesionid", "dxtype"} <= set(cells):
            patterns += ("dataset",)  # HAM10000's name for an image's source.
    found = (at for pattern in patterns for at, cell in enumerate(cells) if re.fullmatch(pattern, cell))
    return list(dict.fromkeys(found))


def place_columns(
    source: str, header: Sequence[str], rows: Sequence[Sequence[str]], columns: Columns
) -> Places:
    """Give each role its column. Every row must be at least as long as `header`."""
    places = Places()
    named = {bare(chosen) for role, chosen in columns if chosen != role != "case"}
    for role in _USUAL_HEADERS:
        chosen = getattr(columns, role, role)
        found = candidates(role, header, columns)
        if chosen != role and not found:
            raise DataError(
                f'{source} has no column "{chosen}" (it has: {some(header)}). Correct data.columns.{role}.'
            )
        for place in found:
            name = tidy(header[place])
            if chosen == role and (place in places.of.values() or bare(name) in named):
                continue
            if chosen == role and not _fits(role, name, {row[place] for row in rows}, len(rows), places):
                continue
            if sum(bare(cell) == bare(name) for cell in header) > 1:
                raise DataError(f'{source} has two columns called "{name}". Rename one.')
            places.of[role] = place
            if chosen == role != fold(name) and not (role == "group" and "patient" in places.of):
                places.notes.append(f'Took the column "{name}" as the {role.replace("group", "patient")}.')
            break
    return places


def _fits(role: str, name: str, values: set[str], rows: int, places: Places) -> bool:
    """Some headers have two meanings, which only the values tell apart."""
    if role == "split":
        return bare(name) == "split" or any(map(split_named, values))
    if role == "case":  # Such a column may also tell cases from controls.
        return len(values) > 2 and (len(values) > rows / 20 or any(re.search(r"\d", v) for v in values))
    if role != "site":
        return True
    values = {value for value in values if not is_missing(value)}
    anatomical = sum(not _BODY_PARTS.isdisjoint(words_in(value)) for value in values)
    if bare(name).startswith("site") and anatomical > len(values) / 2:
        reason = "it names parts of the body"
    elif bare(name) == "hospitalid" and len(values) > max(20, rows / 10):
        reason = "it has so many values that it may number patients"
    else:
        return True
    places.notes.append(f'The column "{name}" was not taken as the hospital, because {reason}.')
    return False
