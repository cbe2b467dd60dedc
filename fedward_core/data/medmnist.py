"""MedMNIST sets by name, and any `.npz` laid out like them."""

import ast
import functools
import hashlib
import importlib.metadata
import math
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from fedward_core.data.archives import reference, shape_of
from fedward_core.data.catalogue import SPLITS
from fedward_core.data.listing import MAX_IMAGES, Entry, Listing
from fedward_core.errors import DataError
from fedward_core.schema import nearest

_SECONDS_OF_SILENCE = 60
_TASKS = {"multi-label": "multilabel", "ordinal-regression": "ordinal"}


def fetch(name: str, size: int) -> Path:
    """The set's file, in the folder that the `medmnist` package uses. It is downloaded once."""
    name = name.strip().lower()
    if name not in _registry():
        raise DataError(f'MedMNIST has no set "{name}". Did you mean "{nearest(name, list(_registry()))}"?')
    variant = "" if size == 28 else f"_{size}"
    if f"url{variant}" not in _registry()[name]:
        raise DataError(f"{name} has no size {size}. Set data.medmnist_size to 28 or 64.")
    # Under Flower the home is a temporary one, in which this folder is a link to the user's own.
    path = (Path.home() / ".medmnist").resolve() / f"{name}{variant}.npz"
    if not path.exists():
        _download(_registry()[name][f"url{variant}"], _registry()[name][f"MD5{variant}"], path)
    return path


def list_archive(path: Path) -> Listing:
    """A file that keeps its official name gets its official classes and task; any other, its label numbers."""
    name = re.sub(r"_\d+$", "", path.stem.lower())
    about = _registry().get(name, {})
    official: dict[str, str] = about.get("label", {})
    by_split = _labels_by_split(path)
    width = max(labels.shape[1] for labels in by_split.values())
    entries = []
    for split, labels in by_split.items():
        array = f"{split}_images"
        for index, cells in enumerate(labels.astype(str).tolist()):
            row = f"{path.name} {array}[{index}]"
            entry = Entry(row, reference(path, array, index), f"{split}/{index}", "", split=split)
            if width == 1:
                entry.label = official.get(cells[0], cells[0])
            else:
                entry.cells = tuple(map(sys.intern, cells))
            entries.append(entry)
    task = _TASKS.get(about.get("task", "").partition(",")[0])
    lacks = tuple(split for split in SPLITS[1:] if split not in by_split)
    if width == 1:
        return Listing(entries, tuple(official.values()), task=task, lacks=lacks)
    columns = {official.get(str(place), str(place)): place for place in range(width)}
    return Listing(entries, header=tuple(columns), class_columns=columns, task=task, lacks=lacks)


def _labels_by_split(path: Path) -> dict[str, np.ndarray]:
    """Each split's labels, with one row per image."""
    found: dict[str, np.ndarray] = {}
    try:
        with np.load(path) as arrays:
            for split in SPLITS:
                if f"{split}_images" not in arrays.files:
                    continue
                shape, label_shape = shape_of(path, f"{split}_images"), shape_of(path, f"{split}_labels")
                if len(shape) not in (3, 4):
                    raise ValueError(
                        f"{split}_images has the shape {shape}, so it holds no images or volumes"
                    )
                if len(label_shape) > 2:
                    raise ValueError(f"{split}_labels has the shape {label_shape}, as for segmentation")
                if label_shape[0] != shape[0]:
                    raise ValueError(f"{split} has {shape[0]} images and {label_shape[0]} labels")
                if shape[0] > MAX_IMAGES or math.prod(label_shape) > 20 * MAX_IMAGES:
                    raise ValueError(f"{split} has over {MAX_IMAGES:,} images, or too many labels")
                found[split] = arrays[f"{split}_labels"].reshape(shape[0], math.prod(label_shape[1:]))
        if not found:
            raise ValueError("it has no train_images")
        if len({labels.shape[1] for labels in found.values()}) > 1:
            raise ValueError("its splits have different numbers of labels for each image")
    except Exception as error:  # The zip and numpy layers each have their own errors.
        raise DataError(
            f"{path} cannot be used: {error}. It needs train_images (N x height x width, or x 3, or x depth) and "
            "train_labels (N, or N x findings), and may have the same for val and test."
        ) from None
    return found


@functools.cache
def _registry() -> dict[str, dict[str, Any]]:
    """`medmnist.INFO`, read as data: importing the package loads torch and writes to the home folder."""
    source = importlib.metadata.distribution("medmnist").locate_file("medmnist/info.py")
    statements = ast.parse(Path(str(source)).read_bytes()).body
    assignments = {ast.unparse(s.targets[0]): s.value for s in statements if isinstance(s, ast.Assign)}
    return ast.literal_eval(assignments["INFO"])


def _download(url: str, md5: str, path: Path) -> None:
    import http.client
    import urllib.request

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
            draft, digest = Path(folder) / path.name, hashlib.md5(usedforsecurity=False)
            with urllib.request.urlopen(url, timeout=_SECONDS_OF_SILENCE) as reply, draft.open("wb") as file:
                while block := reply.read(2**20):
                    digest.update(block)
                    file.write(block)
            if digest.hexdigest() != md5:
                raise OSError("its checksum is not the published one")
            draft.replace(path)
    except (OSError, http.client.HTTPException) as error:
        raise DataError(
            f"{path.name} could not be downloaded ({error}). Fetch {url} yourself and set data.path to it."
        ) from None
