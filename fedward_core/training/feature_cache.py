"""Frozen features, computed once per image and kept on disk."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedward_core.bars import track
from fedward_core.data.images import files_of, fingerprint
from fedward_core.models.features import FeatureExtractor
from fedward_core.training.extraction import extract, precision_of
from fedward_core.training.feature_store import FeatureStore, size_limit
from fedward_core.training.hardware import Hardware

SHARD_IMAGES = 256


def cached_features(extractor: FeatureExtractor, images: Sequence[str], cache: Path) -> np.ndarray:
    """One float32 row per image, extracting only those that `cache` lacks."""
    hardware, store = Hardware.detect(), FeatureStore(cache)
    kind = _kind(extractor, hardware)
    key_of = {image: fingerprint(image) for image in set(images)}
    keys = [key_of[image] for image in images]
    image_of = dict(zip(keys, images, strict=True))
    found = store.read(kind, set(keys))
    if missing := [key for key in image_of if key not in found]:
        size_limit()  # A mistyped limit is refused before the wait.
        with (
            extract(extractor, [image_of[key] for key in missing], hardware) as rows,
            track("Extracting features", len(missing)) as advance,
        ):
            for start in range(0, len(missing), SHARD_IMAGES):
                shard = missing[start : start + SHARD_IMAGES]
                for key in shard:
                    found[key] = next(rows)
                    advance(1)
                files = [files_of(image_of[key])[0] for key in shard]
                store.write(kind, shard, files, np.array([found[key] for key in shard]))
        store.prune()
    return np.array([found[key] for key in keys], np.float32).reshape(len(keys), extractor.width)


def count_cached(extractor: FeatureExtractor, images: Sequence[str], cache: Path) -> int:
    """How many of `images` need no extraction."""
    keys = [fingerprint(image) for image in images]
    found = FeatureStore(cache).read(_kind(extractor, Hardware.detect()), set(keys))
    return sum(key in found for key in keys)


def _kind(extractor: FeatureExtractor, hardware: Hardware) -> str:
    return f"v2-{extractor.identity[:32]}-{precision_of(extractor, hardware)}"
