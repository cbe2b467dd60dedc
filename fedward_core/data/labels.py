"""From labels as people spell them to class indices."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from fedward_core.data.listing import fold, plain_number, tidy


def usual_spellings(texts: Iterable[str]) -> dict[str, str]:
    """Each text's commonest spelling among those that differ from it only in case or spacing."""
    counts = Counter(texts)
    usual: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        usual.setdefault(fold(text), tidy(text))
    return {text: usual[fold(text)] for text in counts}


def index_labels(
    labels: Sequence[str], *, classes: Sequence[str], own_order: Sequence[str], aliases: Mapping[str, str]
) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes, and the index of each label that belongs to one.

    Given `classes` are kept as they are. Otherwise they follow the source's `own_order`, or are sorted.
    """
    renamed = {_key(spelling): name for spelling, name in aliases.items()}
    meanings = {label: renamed.get(_key(label), label) for label in {*labels, *own_order} if tidy(label)}
    if not classes:
        spelled = usual_spellings(meanings[label] for label in own_order or labels if label in meanings)
        names = spelled.values() if own_order else sorted(spelled.values(), key=_natural_order)
        unique: dict[str, str] = {}
        for name in names:
            unique.setdefault(_key(name), plain_number(name))
        classes = list(unique.values())
    exact = {name: index for index, name in enumerate(classes)}
    folded = {_key(name): index for name, index in exact.items()}
    found = {label: exact.get(name, folded.get(_key(name))) for label, name in meanings.items()}
    return tuple(classes), {label: index for label, index in found.items() if index is not None}


def _key(label: str) -> str:
    return plain_number(fold(label))


def _natural_order(name: str) -> tuple[list[str], str]:
    """Grade 2 comes before grade 10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", fold(name))], name
