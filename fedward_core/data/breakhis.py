"""BreakHis, whose file names hold the class and the patient."""

import re
from collections.abc import Sequence

from fedward_core.data.spelling import fold

# Method, class, tumour type, year, case number, slide letters, magnification, sequence.
_NAME = re.compile(r"SOB_([BM])_([A-Z]+)[-_](\d+-\d+)[A-Z]*-\d+-\d+\.\w+", re.IGNORECASE)
_TUMOUR_TYPES = {
    "A": "adenosis",
    "F": "fibroadenoma",
    "PT": "phyllodes_tumor",
    "TA": "tubular_adenoma",
    "DC": "ductal_carcinoma",
    "LC": "lobular_carcinoma",
    "MC": "mucinous_carcinoma",
    "PC": "papillary_carcinoma",
}


def patient_in(name: str) -> str:
    """The case number, or nothing. Slides of one case differ only in their letters, so they stay together."""
    match = _NAME.fullmatch(name.rpartition("/")[2])
    return match[3] if match else ""


def label_in(name: str, classes: Sequence[str]) -> str:
    """Benign or malignant, or the tumour type if `classes` names types.

    It is empty for any other file, and for one that was sorted into folders other than the download's.
    """
    *folders, file = name.split("/")
    match = _NAME.fullmatch(file)
    if not match or (folders and not any(folder.startswith("SOB") for folder in folders)):
        return ""
    if set(_TUMOUR_TYPES.values()).isdisjoint(map(fold, classes)):
        return "benign" if match[1].upper() == "B" else "malignant"
    return _TUMOUR_TYPES.get(match[2].upper(), match[2])
