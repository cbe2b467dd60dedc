"""From labels as people spell them to the study's classes."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

from fedward_core.data.problems import WHOLE, Remarks
from fedward_core.data.spelling import (
    fold,
    is_missing,
    name_key,
    number_in,
    some,
    tidy,
    usual_spellings,
    words_in,
)

_YES = {"1", "yes", "y", "true", "t", "positive", "pos"}
_NO = {"0", "no", "n", "false", "f", "negative", "neg"}
_SEVERITIES = {"mild", "moderate", "severe"}
# Names that differ in one letter and still mean different things end in a number or code, or begin like this.
_CODE = re.compile(r"\d+|[ivx]+|[a-z]{1,2}")
_OPPOSITES = ("micro", "macro", "intra", "inter")
# Terminal colours, HTML tags and entities, a doubting question mark, and emphasis or quotes around a name.
_MARKUP = re.compile(r"\x1b\[[\d;]*m|</?[a-zA-Z][^<>]*>|&#?\w+;|^\?+|\(?\?+\)?$")
_WRAPPED = re.compile(r"""[*_`~"'“‘(\[]+(.+?)[*_`~"'”’)\]]+""")


class Spellings:
    """Reads a label as the name of a class, through the user's aliases."""

    def __init__(self, aliases: Mapping[str, str], classes: Sequence[str]) -> None:
        self._aliases = {name_key(spelling): name for spelling, name in aliases.items()}
        self._exact = set(classes)
        self._classes = {name_key(name): name for name in classes}
        self._used: set[str] = set()

    def is_known(self, label: str) -> bool:
        """Whether the user has said what `label` means, as a class or an alias."""
        return name_key(label) in self._aliases or name_key(label) in self._classes

    def meaning(self, label: str, *, none_is_a_class: bool = False) -> str:
        """The class that `label` names, or nothing for a word that means "missing"."""
        key = name_key(label)
        missing = key not in self._classes and is_missing(label) and not (none_is_a_class and key == "none")
        if key in self._aliases or (missing and "" in self._aliases):
            key = key if key in self._aliases else ""
            self._used.add(key)
            label = self._aliases[key]
        elif missing:
            return ""
        return label if label in self._exact else self._classes.get(name_key(label), tidy(label))

    def note_unused(self, remarks: Remarks) -> None:
        """An alias that matches nothing is often misspelt itself."""
        if unused := [f'"{key}"' for key in self._aliases if key not in self._used]:
            remarks.note(f"These data.aliases match no label: {some(unused)}.")


def none_is_a_grade(labels: Iterable[str]) -> bool:
    """`None` is a class beside mild or severe. Elsewhere it is how Python writes a missing value."""
    return any(fold(label) in _SEVERITIES for label in labels)


def classes_from(names: Counter[str], own_order: Sequence[str]) -> dict[str, str]:
    """Each of `names` with its class, which is its commonest spelling. They come in the classes' order."""
    if own_order:
        official = {name_key(name): name for name in own_order}
        return {name: name for name in own_order} | {
            n: official[k] for n in names if (k := name_key(n)) in official
        }
    usual = usual_spellings(names.elements(), name_key)
    forms = Counter(usual.values())
    for name, spelled in usual.items():
        value = number_in(spelled)
        if value is not None and value == int(value) and (forms[spelled] > 1 or not spelled.isdecimal()):
            usual[name] = name_key(spelled)
    return dict(sorted(usual.items(), key=lambda pair: natural_order(pair[1])))


def natural_order(name: str) -> tuple[Decimal, list[str], str]:
    """A sort key: numbers come first by value, and grade 2 comes before grade 10."""
    value = number_in(name)
    parts = [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", fold(name))]
    return Decimal("Infinity") if value is None else value, parts, name


def query_near_spellings(sizes: Mapping[str, int], remarks: Remarks) -> None:
    """Ask about classes, read from the data, that may be one class written in two ways."""
    keys = {name: name_key(name) for name in sizes}
    by_variant = defaultdict(list)
    for name, key in keys.items():
        # Two words have a variant in common if one letter was added, dropped, changed or moved.
        for variant in {key, *(key[:at] + key[at + 1 :] for at in range(1, len(key)) if 4 < len(key) < 100)}:
            by_variant[variant].append(name)
    pairs = {
        pair for names in by_variant.values() for pair in itertools.pairwise(names) if _may_be_a_typo(*pair)
    }
    by_key = {key: name for name, key in keys.items()}
    for name in keys:
        if (plain := by_key.get(_unmarked_key(name), name)) != name and (plain, name) not in pairs:
            pairs.add((name, plain))
    if set(keys.values()) <= _YES | _NO:
        for answers in (_YES, _NO):
            pairs |= set(itertools.pairwise(name for name, key in keys.items() if key in answers))
    for pair in sorted(pairs):
        rare, usual = sorted(pair, key=lambda name: sizes[name])
        if len(rare) > 4 and rare[:-1] == usual[:-1] and 5 * sizes[rare] > sizes[usual]:
            continue  # Common names that differ only in their last letter are a series, such as typea and typeb.
        remarks.problem(
            WHOLE,
            "near spellings",
            f'The labels "{rare}" ({sizes[rare]:,}) and "{usual}" ({sizes[usual]:,}) may be one class. If they are, '
            f'correct "{rare}" or map it under data.aliases. If not, list all the classes under classes.',
        )
    words = sorted(
        (name for name, key in keys.items() if key.isalpha() and len(key) > 2), key=keys.__getitem__
    )
    if short := [
        f"{a} and {b}" for a, b in itertools.pairwise(words) if _abbreviates(a, b) and (a, b) not in pairs
    ]:
        remarks.note(
            f"If one of these labels is short for the other, map it under data.aliases: {some(short)}."
        )
    if lone := [name for name, size in sizes.items() if size == 1]:
        remarks.note(f"These classes have one image each, so check their spelling: {some(lone)}.")


def _unmarked_key(name: str) -> str:
    text = _MARKUP.sub("", name).strip()
    return name_key(match[1] if (match := _WRAPPED.fullmatch(text)) else text)


def _may_be_a_typo(first: str, second: str) -> bool:
    differing = set(words_in(first)) ^ set(words_in(second))
    signs = [re.findall(r"[\d+<>=]|-(?!\w)", name) for name in (first, second)]
    capitals = [re.findall(r"[A-Z]{3,6}\b", name) and len(name) < 7 for name in (first, second)]
    starts = {word[:5] for word in differing}
    return not (
        signs[0] != signs[1]
        or all(capitals)
        or all(map(_CODE.fullmatch, differing))
        or (len(starts) > 1 and starts <= set(_OPPOSITES))
    )


def _abbreviates(short: str, long: str) -> bool:
    return len(words_in(long)) == 1 and name_key(long).startswith(name_key(short))
