"""Frozen features, computed once per image and kept on disk.

`CACHE/v1-EXTRACTOR-PRECISION/` holds `.npz` shards of `keys` (image fingerprints) and `features`. A shard is
written once, atomically, so processes share the folder without a lock and a kill loses one shard's work.
"""

import copy
import hashlib
import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from fedward_core.data.images import fingerprint
from fedward_core.errors import ModelError
from fedward_core.files import write_atomically
from fedward_core.inputs import input_for
from fedward_core.models.features import FeatureExtractor
from fedward_core.training.hardware import Hardware
from fedward_core.training.pixels import normalise

SHARD_IMAGES = 256


def cached_features(extractor: FeatureExtractor, images: Sequence[str], cache: Path) -> np.ndarray:
    """One float32 row per image, extracting only those that `cache` lacks."""
    hardware = Hardware.detect()
    folder = _folder(extractor, cache, hardware)
    keys = [fingerprint(image) for image in images]
    image_of = dict(zip(keys, images, strict=True))
    found = _read_shards(folder, set(keys))
    if missing := [key for key in image_of if key not in found]:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        extractor.load()
        with hardware.hosting(working := copy.deepcopy(extractor)):
            working.to(hardware.dtype)
            for start in range(0, len(missing), SHARD_IMAGES):
                shard = missing[start : start + SHARD_IMAGES]
                features = _extract(working, [image_of[key] for key in shard], hardware)
                _write_shard(folder, shard, features)
                found.update(zip(shard, features, strict=True))
    return np.array([found[key] for key in keys], np.float32).reshape(len(keys), extractor.width)


def count_cached(extractor: FeatureExtractor, images: Sequence[str], cache: Path) -> int:
    """How many of `images` need no extraction."""
    keys = [fingerprint(image) for image in images]
    found = _read_shards(_folder(extractor, cache, Hardware.detect()), set(keys))
    return sum(key in found for key in keys)


def _folder(extractor: FeatureExtractor, cache: Path, hardware: Hardware) -> Path:
    return cache / f"v1-{extractor.identity[:32]}-{str(hardware.dtype).removeprefix('torch.')}"


@torch.inference_mode()
def _extract(extractor: FeatureExtractor, images: Sequence[str], hardware: Hardware) -> np.ndarray:
    rows = 8 if hardware.device.type == "cpu" else 64
    parts = []
    for start in range(0, len(images), rows):
        pixels = input_for(extractor.settings).read_all(images[start : start + rows])
        # One shape for every batch, so that an image is rounded alike in any company.
        padded = np.pad(pixels, [(0, rows - len(pixels)), (0, 0), (0, 0), (0, 0)])
        batch = normalise(padded, extractor.mean, extractor.std).to(hardware.device, hardware.dtype)
        parts.append(extractor(batch)[: len(pixels)].cpu())
    features = torch.cat(parts).numpy()
    if not np.isfinite(features).all():
        raise ModelError(f'"{extractor.name}" gives features that are not finite. Check its weights.')
    return features


def _read_shards(folder: Path, wanted: set[str]) -> dict[str, np.ndarray]:
    found: dict[str, np.ndarray] = {}
    for path in sorted(folder.glob("*.npz")):
        try:
            with path.open("rb") as file, np.load(file) as shard:
                keys = shard["keys"].tolist()
                if not wanted.isdisjoint(keys):
                    pairs = zip(keys, shard["features"], strict=True)
                    found.update((key, row.copy()) for key, row in pairs if key in wanted)
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
            # Damaged, by the archive's own checksums: its images are extracted again.
            continue
    return found


def _write_shard(folder: Path, keys: list[str], features: np.ndarray) -> None:
    content = io.BytesIO()
    np.savez(content, keys=np.array(keys), features=features)
    name = hashlib.sha256("".join(keys).encode()).hexdigest()[:32]
    write_atomically(folder / f"{name}.npz", content.getvalue())
