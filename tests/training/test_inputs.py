from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from fedward_core.data.generated import generate
from fedward_core.errors import DataError
from fedward_core.inputs import SingleImage
from fedward_core.training import feature_cache, inputs
from fedward_core.training.inputs import Examples, Inputs
from tests.support.examples import model_of, saved_images

PIXELS = generate(20, seed=0).images


def everything(source):
    return np.concatenate(list(source.batches(7)))


@pytest.fixture
def images(tmp_path):
    return saved_images(tmp_path, PIXELS)


@pytest.fixture
def decoded(monkeypatch):
    """The images that feature extraction reads."""
    seen, views = [], SingleImage.views
    monkeypatch.setattr(SingleImage, "views", lambda self, case: seen.append(case) or views(self, case))
    return seen


@pytest.mark.parametrize("memory", [0, 2**30])
def test_pixels_come_normalised_and_in_order_from_memory_or_disk(memory, images, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "MEMORY_BYTES", memory)
    model = model_of("lenet")
    model.mean, model.std = (0.1, 0.2, 0.3), (0.4, 0.5, 0.6)
    batches = everything(Inputs(model, images, tmp_path))
    assert batches.dtype == np.float32
    assert np.allclose(batches, ((PIXELS / 255 - model.mean) / model.std).transpose(0, 3, 1, 2), atol=1e-6)


@pytest.mark.parametrize(("upright", "seen"), [(True, {0, 2}), (False, {0, 1, 2, 3})])
def test_augmentation_flips_as_allowed_and_leaves_the_stored_images_alone(upright, seen, images, tmp_path):
    source = Inputs(model_of("lenet", upright=upright), images, tmp_path)
    (original,) = source.take(np.array([3]))
    flips = [original, original.flip(1), original.flip(2), original.flip(1, 2)]
    augmented = source.take(np.full(100, 3), augment=True)
    assert {[image.equal(flip) for flip in flips].index(True) for image in augmented} == seen
    assert source.take(np.array([3]))[0].equal(original)


@pytest.mark.parametrize(
    ("dtype", "int8", "tolerance"),
    [(torch.float32, False, 1e-5), (torch.float32, True, 0.03), (torch.bfloat16, False, 0.03)],
    ids=str,
)
def test_features_are_the_backbones_in_any_company(dtype, int8, tolerance, images, tmp_path, precision):
    precision(dtype)
    model = model_of("test_vit", train="head", image_size=32, views=2, int8=int8)
    features = everything(Inputs(model, images, tmp_path / "all"))
    assert np.array_equal(everything(Inputs(model, images[5:8], tmp_path / "few")), features[5:8])
    pixels = Inputs(model_of("test_vit", image_size=32), images, tmp_path).take(np.arange(20))
    assert np.linalg.norm(features - model.backbone(pixels).numpy(), axis=1).max() < tolerance


def test_cache_goes_by_content_and_extracts_only_what_is_new(images, tmp_path, decoded):
    first = everything(Inputs(model_of("lenet", train="head"), images[:15], tmp_path))
    renamed = saved_images(tmp_path, PIXELS[::-1], "renamed")
    second = everything(Inputs(model_of("lenet", train="head", centre=True), renamed + renamed, tmp_path))
    assert decoded == images[:15] + renamed[:5]
    assert np.array_equal(second[::-1][:15], first)


@pytest.mark.parametrize("change", [{"seed": 1}, {"views": 2}, {"image_size": 32}], ids=str)
def test_other_weights_or_preprocessing_never_get_cached_features(change, images, tmp_path):
    first = everything(Inputs(model_of("lenet", train="head"), images, tmp_path))
    assert not np.allclose(
        everything(Inputs(model_of("lenet", train="head", **change), images, tmp_path)), first
    )


@pytest.mark.parametrize("change", [{"decoding": 1}, {"decoding": 2, "window": (2000, 400)}], ids=str)
def test_other_decoding_never_gets_cached_features(change, tmp_path):
    images = saved_images(tmp_path, PIXELS[..., 0] * np.uint16(20))
    first = everything(Inputs(model_of("lenet", train="head", decoding=2), images, tmp_path))
    changed = everything(Inputs(model_of("lenet", train="head", **change), images, tmp_path))
    assert not np.allclose(changed, first)


def test_extraction_resumes_after_a_failure(images, tmp_path, decoded, monkeypatch):
    monkeypatch.setattr(feature_cache, "SHARD_IMAGES", 8)
    model, broken = model_of("lenet", train="head"), tmp_path / "broken.png"
    broken.write_bytes(b"not an image")
    with pytest.raises(DataError, match=r"broken\.png"):
        Inputs(model, [*images, str(broken)], tmp_path)
    decoded.clear()
    Inputs(model, images, tmp_path)
    assert decoded == images[16:]


@pytest.mark.parametrize("damage", ["emptied", "cut", "flipped"])
def test_damaged_shard_is_extracted_again(damage, images, tmp_path):
    model = model_of("lenet", train="head")
    first = everything(Inputs(model, images, tmp_path / "cache"))
    (shard,) = (tmp_path / "cache").rglob("*.npz")
    content = bytearray(shard.read_bytes())
    content[-1000] ^= 0x40
    shard.write_bytes(content[: {"emptied": 0, "cut": 5000, "flipped": None}[damage]])
    assert np.array_equal(everything(Inputs(model, images, tmp_path / "cache")), first)


def test_several_writers_fill_one_cache_at_once(images, tmp_path, decoded, monkeypatch):
    def fill(own):
        return Inputs(model_of("lenet", train="head"), own, tmp_path / "shared")

    monkeypatch.setattr(feature_cache, "SHARD_IMAGES", 1)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(fill, (images[:15], images[5:][::-1], images[:15])))
    decoded.clear()
    model = model_of("lenet", train="head")
    shared = everything(Inputs(model, images, tmp_path / "shared"))
    assert decoded == []
    assert np.allclose(shared, everything(Inputs(model, images, tmp_path / "own")), atol=0.01)


def test_cache_is_for_its_owner_alone(images, tmp_path):
    Inputs(model_of("lenet", train="head"), images, tmp_path / "cache")
    assert sorted(path.stat().st_mode & 0o777 for path in (tmp_path / "cache").rglob("*")) == [0o600, 0o700]


def test_labels_must_match_the_images(images, tmp_path):
    with pytest.raises(DataError, match="20 images have 3 labels"):
        Examples(Inputs(model_of("lenet"), images, tmp_path), np.zeros(3, int), np.arange(20))
