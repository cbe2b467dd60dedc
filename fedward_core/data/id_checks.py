"""Signs that a column of ids does not tell people apart as it should."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from fedward_core.data.problems import WHOLE, Remarks
from fedward_core.data.spelling import fold, is_missing, some, usual_spellings
from fedward_core.settings import DataSettings

MIN_PATTERN = 3
"""One or two odd ids may be chance, and get a note. From this many on, they are a problem."""

_ANONYMOUS = re.compile(
    r"anon(ym(ous|i[sz]ed))?([ _^]?(patient|id))?|de-?identified|removed|redacted|withheld|dummy|default|x{3,}"
    r"|(unknown|no)[ _]?(patient|id)|patient[ _]?id|not[ _]provided"
)
_FILLER_NUMBER = re.compile(r"0+|-1|-?9{2,}|12345\d*")
_SCIENTIFIC = re.compile(r"\d([.,]\d+)?[eE]\+\d+|\d[.,]\d+[eE]\d+")
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE = re.compile(
    rf"\d\d?[ -]{_MONTH}([ -]\d+)?|{_MONTH}-\d\d|\d\d?[/.]\d\d?[/.](19|20)\d\d|\d{{4}}-\d\d-\d\d[ T]00:00:00"
)


def is_placeholder(id_: str) -> bool:
    """Whether `id_` is a word for "missing" or "anonymous", and so names nobody."""
    return not id_[-1:].isdecimal() and (is_missing(id_) or _ANONYMOUS.fullmatch(fold(id_)) is not None)


def damage_to(id_: str) -> str:
    """What a spreadsheet did to this id, or nothing."""
    if _SCIENTIFIC.fullmatch(id_):
        return "lost digits when a spreadsheet wrote it in scientific notation, so people may share it"
    return "was turned into a date by a spreadsheet" if _DATE.fullmatch(id_) else ""


def check_ids(
    ids: Sequence[str], sites: Sequence[str], settings: DataSettings, remarks: Remarks
) -> list[str]:
    """Check each entry's id, which is empty for none. Return them as `data.similar_ids` has them read."""
    keys = usual_spellings(ids)
    if settings.similar_ids == "same":
        keys = {id_: _loose_key(id_) or key for id_, key in keys.items()}
        ids = [keys[id_] for id_ in ids]
        keys = {key: key for key in keys.values()}
    counts = Counter(keys[id_] for id_ in ids if id_)
    sites_of: dict[str, set[str]] = defaultdict(set)
    for id_, site in zip(ids, sites, strict=True):
        if id_:
            sites_of[keys[id_]].add(site)
    _check_rounding(counts, remarks)
    _check_shared_by_many(counts, remarks)
    if settings.similar_ids is None:
        _check_similar(sites_of, remarks)
    if settings.patient_ids is None:
        _check_across_sites(sites_of, remarks)
    return list(ids)


def _check_rounding(counts: Counter[str], remarks: Remarks) -> None:
    """A spreadsheet keeps 15 digits of a number, and 6 once it has been saved in scientific notation."""
    for length, kept in ((16, 15), (12, 6)):
        long = sorted(id_ for id_ in counts if len(id_) >= length and id_.isdecimal())
        if len(long) >= 2 * MIN_PATTERN and not any(id_[kept:].strip("0") for id_ in long):
            remarks.problem(
                WHOLE,
                "id damaged by a spreadsheet",
                f"The patient ids {some(long[:3])} and all others as long end in zeros: a spreadsheet has lost "
                "their last digits. Export the table again, with that column formatted as text.",
            )
            return


def _check_shared_by_many(counts: Counter[str], remarks: Remarks) -> None:
    if not counts:
        return
    (id_, count), *others = counts.most_common()
    usual = statistics.median(count for _, count in others) if others else 0
    remedy = f"Name the real patients, or set data.placeholders=[\"'{id_}'\"] to read it as empty."
    if not others and count > MIN_PATTERN:
        text = f'All {count:,} images with a patient id have the same one, "{id_}", so it is a placeholder.'
        remarks.problem(WHOLE, "placeholder id", f"{text} {remedy}")
    elif count >= 10 * max(usual, 1):
        text = f'The patient id "{id_}" has {count:,} images, where most have {usual:g}. It may be a placeholder.'
        if _FILLER_NUMBER.fullmatch(id_) and count > 2 * others[0][1]:
            remarks.problem(
                WHOLE, "placeholder id", f"{text} {remedy} If it is one person, give them another id."
            )
        elif count > counts.total() / 10:
            remarks.note(f"{text} If it is: {remedy[0].lower()}{remedy[1:]}")


def _loose_key(id_: str) -> str:
    """The id without leading zeros and punctuation: `P-007` is `p-7`, and so is `P7`."""
    return "-".join(part.lstrip("0") or "0" for part in re.findall(r"\d+|[^\W\d_]+", fold(id_)))


def _check_similar(sites_of: dict[str, set[str]], remarks: Remarks) -> None:
    alike = defaultdict(list)
    for id_ in sites_of:
        alike[_loose_key(id_)].append(id_)
    pairs = sorted(sorted(ids)[:2] for ids in alike.values() if len(ids) > 1)
    if not pairs:
        return
    text = (
        f"Patient ids occur in two forms, with and without leading zeros or punctuation: "
        f"{some(' and '.join(pair) for pair in pairs)}. They were kept apart. If each pair is one person, as after "
        "a spreadsheet dropped the zeros, set data.similar_ids=same. If not, set data.similar_ids=different."
    )
    if sum(not sites_of[first].isdisjoint(sites_of[second]) for first, second in pairs) >= MIN_PATTERN:
        remarks.problem(WHOLE, "ids in two forms", text)
    else:
        remarks.note(text)


def _check_across_sites(sites_of: dict[str, set[str]], remarks: Remarks) -> None:
    """A few people are seen at two hospitals. When many ids are, each hospital has numbered its own."""
    shared = sorted(id_ for id_, sites in sites_of.items() if len(sites - {""}) > 1)
    if not shared:
        return
    apart = "If they are different people, set data.patient_ids=per_site to keep them apart."
    remarks.note(f"{len(shared):,} patient ids occur at several sites: {some(shared)}. {apart}")
    sizes = Counter(site for sites in sites_of.values() for site in sites)
    overlaps = Counter(site for id_ in shared for site in sites_of[id_] - {""})
    if any(count >= MIN_PATTERN and count > sizes[site] / 3 for site, count in overlaps.items()):
        remarks.problem(
            WHOLE,
            "ids at several sites",
            f"{len(shared):,} patient ids occur at several sites, so each site may have numbered its own "
            f"patients. {apart} If they are the same people, set data.patient_ids=shared.",
        )
