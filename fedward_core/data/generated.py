"""Generated tiles that look like stained tissue, for demos and rehearsals. They show no real patient."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedward_core.data.archives import reference
from fedward_core.data.listing import Entry, Listing, Owner
from fedward_core.files import write_atomically

SIDE = 28
CLASSES = ("fat", "lymphocytes", "stroma", "tumour")

# How much each stain absorbs of red, green and blue: haematoxylin, then eosin.
_STAINS = np.array([[0.70, 0.85, 0.28], [0.07, 0.80, 0.28]], dtype=np.float32)
# Each class's share of small nuclei, large nuclei, fibres and fat, in the order of CLASSES.
_TISSUES = np.eye(4)[[3, 0, 2, 1]]
_CHUNK = 512


@dataclass(frozen=True)
class Tiles:
    images: NDArray[np.uint8]
    labels: NDArray[np.int64]
    patients: NDArray[np.int64]


def generate(count: int, seed: int, classes: int = 4) -> Tiles:
    """`count` tiles. A patient has one to three, which share a class and a staining."""
    random = np.random.default_rng(seed)
    patients = np.repeat(np.arange(count), random.choice([1, 2, 3], count, p=[0.8, 0.14, 0.06]))[:count]
    labels = patients % classes
    # Classes past the fourth are blends that do not depend on the seed, so that all sites agree on them.
    blends = np.random.default_rng(0).dirichlet(np.full(4, 0.7), max(classes - 4, 0))
    # Every tile holds some of the other tissues, so a few are truly ambiguous.
    own = random.beta(4.5, 2, (count, 1))
    make_up = own * np.vstack([_TISSUES, blends])[labels] + (1 - own) * random.dirichlet([0.5] * 4, count)
    staining = random.lognormal(0, 0.1, (count, 2))[patients]
    images = np.empty((count, SIDE, SIDE, 3), dtype=np.uint8)
    for start in range(0, count, _CHUNK):
        part = slice(start, start + _CHUNK)
        images[part] = _paint(make_up[part].astype(np.float32), staining[part].astype(np.float32), random)
    return Tiles(images, labels, patients)


def list_generated(count: int, seed: int, classes: Sequence[str], scratch: Path) -> Listing:
    names = tuple(classes) or CLASSES
    tiles = generate(count, seed, len(names))
    path = scratch.absolute() / f"generated-{count}-{seed}-{len(names)}.npz"
    packed = io.BytesIO()
    np.savez(packed, images=tiles.images)
    write_atomically(path, packed.getvalue())
    owners = (
        Owner(f"{seed}-{patient}", "patient", "the generated patients") for patient in tiles.patients.tolist()
    )
    entries = [
        Entry(f"tile {index}", reference(path, "images", index), str(index), names[label], owner)
        for index, (label, owner) in enumerate(zip(tiles.labels.tolist(), owners, strict=True))
    ]
    return Listing(entries, names, (f"These {count:,} tiles are generated. They show no real patient.",))


def _paint(
    make_up: NDArray[np.float32], staining: NDArray[np.float32], random: np.random.Generator
) -> NDArray[np.uint8]:
    count = len(make_up)
    small, large, fibres, fat = make_up.T[:, :, None, None]
    axis = np.arange(SIDE, dtype=np.float32)

    def uniform(*shape: int) -> NDArray[np.float32]:
        return random.random((count, *shape), dtype=np.float32)

    def discs(share: NDArray[np.float32], most: int, radius: float) -> NDArray[np.float32]:
        # A sum of Gaussian bumps is one matrix product; a threshold turns it into discs.
        widths = radius * (0.75 + 0.5 * uniform(2, most, 1))
        bumps = np.exp(-np.minimum(((axis - SIDE * uniform(2, most, 1)) / widths) ** 2, 20))
        present = np.arange(most)[:, None] + uniform(1, 1) < share * most
        return ((bumps[:, 0] * present).transpose(0, 2, 1) @ bumps[:, 1] * 4 - 1).clip(0, 1)

    angle = np.pi * uniform(1, 1)
    across = np.cos(angle) * axis + np.sin(angle) * axis[:, None]
    along = np.cos(angle) * axis[:, None] - np.sin(angle) * axis
    strands = np.sin((0.9 + 0.6 * uniform(1, 1)) * across + 1.2 * np.sin(0.25 * along + 6 * uniform(1, 1)))
    tissue = 1 - 0.95 * discs(fat, 9, 4.2)
    haematoxylin = 0.1 + 0.35 * large + 2.0 * discs(small, 42, 1.2) + 0.8 * discs(large, 12, 2.6)
    eosin = 0.35 + 0.45 * large + fibres * (0.75 + 0.45 * strands)
    stains = np.stack([haematoxylin, eosin], axis=-1) * staining[:, None, None]
    stains *= (tissue * (0.85 + 0.3 * uniform(SIDE, SIDE)))[..., None]
    # Beer and Lambert's law: light falls off exponentially with the amount of stain.
    return (248 * np.exp(-(stains.reshape(-1, 2) @ _STAINS))).astype(np.uint8).reshape(count, SIDE, SIDE, 3)
