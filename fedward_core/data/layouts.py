"""What each level of a tree of folders stands for: class, patient, hospital, split or nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from fedward_core.data.id_units import names_a_patient, unit_of_ids
from fedward_core.data.listing import Owner, Split
from fedward_core.data.spelling import fold, name_key, some
from fedward_core.data.splits import split_named
from fedward_core.errors import DataError

Folders = tuple[str, ...]
"""The folders from the top of the data down to an image."""

MIN_NUMBERED_PATIENTS = 4
"""Fewer numbered folders than this are more likely batches than patients."""

_FOLD = re.compile(
    r"(k-?)?(fold|cv|split|part|batch|set|subset|chunk|shard)[ _-]?(\d+|[a-e])|.*[ _-](fold|part)[ _-]?\d+"
)
_CONTAINER = re.compile(
    r"(images?|imgs?|data|dataset|files|photos|scans|slices|patches|tiles|jpe?g|png|tiff?|dicom|dcm)([ _-]?\d+)?"
    r"|\d+ ?(x|px)|x\d+|\d+x\d+|(19|20)\d\d[_-]\d\d([_-]\d\d)?"
)
_SITE = re.compile(
    r"(hospital|site|cent(re|er)|clinic|client|institution)([ _-]\w+|\d+|[a-e])|.+[ _-]hospital"
)
_CASE = re.compile(r"(case|study|exam|accession|slide|specimen|series|scan|video|lesion|nodule)[ _#-]*\d.*")
_VIEW = re.compile(
    r"left|right|[lr]|o[ds]|[lr]?[ _-]?(cc|mlo)|ap|pa|frontal|lateral|axial|coronal|sagittal|t[12]\w*|flair"
)
_GRADE = re.compile(
    r"(class|label|category|grade|stage|level|type|subtype|group|score|bi-?rads|gleason)[ _-]*\d.*"
)
_LONG_NUMBER = re.compile(r"\d{3}|^(p|id)[ _-]?\d\d")


@dataclass(frozen=True)
class Meaning:
    """What the folders above an image say about it."""

    label: str = ""
    owner: Owner | None = None
    fallback: Owner | None = None
    site: str = ""
    split: Split | None = None


@dataclass(frozen=True)
class Layout:
    """The depth of each level that means something, counted from 0. A level that is absent has None."""

    label: int | None
    split: int | None
    site: int | None
    patient: int | None = None
    """Only where data.layout states it."""
    guessed: tuple[int, ...] = ()
    """Levels at which a numbered folder is taken for a patient."""

    def meaning_of(self, folders: Folders, *, ids_per_folder: bool) -> Meaning:
        """With `ids_per_folder`, patient folders of the same name in different places are different people."""

        def at(depth: int | None) -> str:
            return folders[depth] if depth is not None and depth < len(folders) else ""

        def owner(depth: int | None, *, stated: bool) -> Owner | None:
            if depth is None or not (name := at(depth)):
                return None
            unit = "patient" if stated or not _CASE.fullmatch(fold(name)) else unit_of_ids(name, ())
            side = "above" if depth < (self.label or 0) else "inside"
            id_ = "/".join(folders[: depth + 1]) if ids_per_folder else name
            return Owner(id_, unit, f"the names of the folders {side} the class folders")

        others = [depth for depth in range(len(folders)) if depth != self.label]
        named = (
            self.patient
            if self.patient is not None
            else next((d for d in others if names_a_patient(at(d))), None)
        )
        numbered = next((depth for depth in self.guessed if _may_be_an_id(at(depth))), None)
        split = split_named(at(self.split), among_words=True)
        return Meaning(
            at(self.label), owner(named, stated=True), owner(numbered, stated=False), at(self.site), split
        )


def stated_layout(pattern: str) -> Layout:
    """The layout that `data.layout` spells out, such as `split/class/patient`."""
    depths = {role: depth for depth, role in enumerate(pattern.split("/"))}
    return Layout(depths["class"], depths.get("split"), depths.get("site"), depths.get("patient"))


def detect_layout(tree: Collection[Folders], classes: Collection[str]) -> Layout:
    """Tell the levels apart by their folders' names. `classes` holds every spelling of a class, if any is known."""
    levels: list[Counter[str]] = [Counter() for _ in range(max(map(len, tree), default=0))]
    for folders in tree:
        for depth, name in enumerate(folders):
            levels[depth][name] += 1
    known = set(map(name_key, classes))
    matches = [sum(name_key(name) in known for name in level) / len(level) for level in levels]
    label = matches.index(max(matches)) if any(matches) else None
    others = [depth for depth in range(len(levels)) if depth != label]
    split = next((depth for depth in others if _is_split_level(levels[depth])), None)
    site = next((depth for depth in others if all(_SITE.fullmatch(fold(n)) for n in levels[depth])), None)
    if split and any(
        _FOLD.fullmatch(fold(name)) for level in levels[:split] if len(level) > 1 for name in level
    ):
        raise DataError(
            "The folders are cross-validation folds with their own train and test folders, so each image is there "
            "several times. Set data.path to one fold. If the folds share no image, spell the levels out, as in "
            "data.layout=*/split/class."
        )
    free = [depth for depth in range(len(levels)) if depth not in (split, site)]
    if label is None:
        label = _class_level(tree, levels, free)
    guessed = tuple(
        depth
        for depth in free
        if depth != label and sum(map(_may_be_an_id, levels[depth])) >= MIN_NUMBERED_PATIENTS
    )
    return Layout(label, split, site, guessed=guessed)


def unexplained(tree: Collection[Folders], layout: Layout) -> str:
    """A note on folders beside the class folders that were given no meaning, or nothing if there are none."""
    for depth in range(max(map(len, tree), default=0)):
        names = sorted({folders[depth] for folders in tree if depth < len(folders)})
        if layout.label is None or depth in (layout.label, layout.split, layout.site) or len(names) < 2:
            continue
        if all(_FOLD.fullmatch(fold(name)) for name in names):
            return (
                f"The folders {some(names)} are parts of one data set, not classes, and were read together."
            )
        if depth not in layout.guessed and not any(names_a_patient(n) or _is_container(n) for n in names):
            roles = {layout.split: "split", layout.site: "site", layout.label: "class", depth: "patient"}
            pattern = "/".join(roles.get(level, "*") for level in range(max(depth, layout.label) + 1))
            return f"The subfolders {some(names)} may be patients. If they are, set data.layout={pattern}."
    return ""


def _class_level(tree: Collection[Folders], levels: list[Counter[str]], free: list[int]) -> int | None:
    def is_structure(depth: int) -> bool:
        count = sum(
            _is_container(n) or names_a_patient(n) or bool(_CASE.fullmatch(fold(n))) for n in levels[depth]
        )
        return count > len(levels[depth]) / 2

    plain = [depth for depth in free if not is_structure(depth)]
    while len(plain) > 1 and len(levels[plain[0]]) == 1:
        plain.pop(0)  # A single folder around everything, as an archive unpacks.
    if not plain:
        if names := next((sorted(level) for level in levels if len(level) > 1), None):
            raise _not_classes(names, "splits, folds, hospitals or patients")
        return None
    outer, inner = plain[0], plain[1] if len(plain) > 1 else None
    names = sorted(levels[outer])
    if inner is not None and _recurs(tree, outer, inner) and not _look_like_ids(levels[inner]):
        below = sorted(levels[inner])
        if len(names) > max(len(below), MIN_NUMBERED_PATIENTS - 1) and all(map(_may_be_an_id, names)):
            return inner
        is_numbering = all(map(_may_be_an_id, below)) and "0" not in below
        if not is_numbering and not all(_VIEW.fullmatch(fold(name)) for name in below):
            above, between = "*/" * outer, "*/" * (inner - outer - 1)
            raise DataError(
                f"The layout is unclear: the folders {some(names)} each hold {some(below)}, and either could be "
                f"the classes. Set data.layout={above}class for the first. For the second, set "
                f"data.layout={above}patient/{between}class, with site or * in place of patient if that fits."
            )
    if _look_like_ids(names):
        raise _not_classes(names, "patients")
    return outer


def _not_classes(names: list[str], likelier: str) -> DataError:
    return DataError(
        f"The layout has no class folders: {some(names)} look like {likelier}. Set data.path to a table of "
        "labels. If they are classes, list them under classes, or set data.layout=class."
    )


def _recurs(tree: Collection[Folders], outer: int, inner: int) -> bool:
    """Whether most folders at the depth `inner` have namesakes under other folders of the depth `outer`."""
    parents = defaultdict(set)
    for folders in tree:
        if inner < len(folders):
            parents[fold(folders[inner])].add(folders[outer])
    return len(parents) > 1 and 2 * sum(len(own) > 1 for own in parents.values()) >= len(parents)


def _is_split_level(names: Collection[str]) -> bool:
    """`test_positive` can be a class, so a split among other words counts only beside a training folder."""
    loose = {split_named(name, among_words=True) for name in names}
    return any(map(split_named, names)) or ("train" in loose and len(loose - {None}) > 1)


def _is_container(name: str) -> bool:
    return bool(_FOLD.fullmatch(fold(name)) or _CONTAINER.fullmatch(fold(name)))


def _may_be_an_id(name: str) -> bool:
    key = fold(name)
    numbered = any(letter.isdecimal() for letter in key)
    return numbered and not (_is_container(key) or _VIEW.fullmatch(key) or _GRADE.fullmatch(key))


def _look_like_ids(names: Collection[str]) -> bool:
    """Classes may be numbered too, but there are few of them, and their numbers are short or come with words."""
    shapes = Counter(re.sub(r"\d+", "0", fold(name)) for name in names if _may_be_an_id(name))
    long_numbers = sum(_may_be_an_id(name) and bool(_LONG_NUMBER.search(fold(name))) for name in names)
    alike = max(shapes.values(), default=0)
    codes = sum(bool(re.fullmatch(r"[\da-f.-]{8,}", fold(name))) for name in names)
    many = len(names) > 30 or long_numbers > len(names) / 2
    return len(names) >= MIN_NUMBERED_PATIENTS and max(alike if many else 0, codes) > len(names) / 2
