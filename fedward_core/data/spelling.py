"""The many ways in which people and spreadsheets write the same word or number."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal

_DRESSED_NUMBER = re.compile(r"(\d+|[1-9]\d{0,2}(?:[,. ]\d{3})+)(?:[.,]00?)?")
_NUMBER = re.compile(r"[+-]?(\d{1,20}([.,]\d{0,30})?|\.\d{1,30})(e[+-]?\d{1,2})?")
_INVISIBLE = str.maketrans("", "", "\u00ad\u200b\u200e\u200f\u202a\u202c\u2060\ufeff")
_TYPOGRAPHY = str.maketrans("‘’‐–—−", "''----")
_MISSING = re.compile(
    r"[-?._*/ ]*|#?n[/.]?a\.?|<(na|null|none|missing)>|[(\[](blank|empty|null|none|missing)[)\]]|\\n|nan|nat"
    r"|null|none|nil|missing|unknown|unk|undefined|unspecified|unlabell?ed|blank|tbd|tbc|pending|n/d|k\.a\."
    r"|no[ _](data|label|value)|\[?not[ _](available|applicable|known|recorded|reported|given|specified|set)\]?"
)
# A gap between two digits is kept, so that 1-2 and 12 stay apart. So is a sign, as in HER2- and HER2+.
_GAP = re.compile(r"(?<=[^\W\d_])[ _.'-]+(?=[^\W_])|(?<=\d)[ _-]+(?=[^\W\d_])|[\u0300-\u036f]|[.,]$")


def tidy(text: str) -> str:
    """`text` without stray spaces or invisible marks, and with accents composed."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_INVISIBLE)
    return " ".join(text.split())


def fold(text: str) -> str:
    """A key that is the same for spellings that differ only in case, spacing or typography."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    return tidy(text).casefold()


def name_key(text: str) -> str:
    """A key for the name of a class or site. It also ignores accents, gaps between words and number forms."""
    if (value := number_in(text)) is not None:
        return format(value.normalize() + 0, "f")
    return _GAP.sub("", unicodedata.normalize("NFD", fold(text)).replace(" -", " \u2212"))


def number_in(text: str) -> Decimal | None:
    """The number that `text` is, with a decimal point or comma. None if it is not a number."""
    text = fold(text)
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def plain_number(text: str) -> str:
    """Undo what data frames and spreadsheets do to whole numbers: 2.0 is 2, and 1,000 is 1000."""
    match = _DRESSED_NUMBER.fullmatch(text)
    return re.sub("[,. ]", "", match[1]) if match else text


def is_missing(text: str) -> bool:
    """Whether `text` is blank, or one of the words that people and programs write for "no value"."""
    return _MISSING.fullmatch(fold(text)) is not None


def words_in(name: str) -> list[str]:
    """The words and numbers of a header or folder name, in lower case: `TrainSet_2` has three."""
    return re.findall(r"[^\W\d_]+|\d+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def usual_spellings(texts: Iterable[str], key: Callable[[str], str] = fold) -> dict[str, str]:
    """Each text's commonest spelling among those that have the same `key`."""
    counts = Counter(texts)
    keys = {text: key(text) for text in counts}
    usual: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        usual.setdefault(keys[text], tidy(text))
    return {text: usual[keys[text]] for text in counts}


def some(names: Iterable[str]) -> str:
    """The first few of `names`, for a message."""
    listed = list(names)
    shown = ", ".join(name if len(name) <= 200 else f"{name[:200]}..." for name in listed[:8])
    return shown + (f" and {len(listed) - 8:,} more" if len(listed) > 8 else "")
