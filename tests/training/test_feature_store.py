import os

import numpy as np
import pytest
from PIL import Image

from clients.home import shared_cache
from fedward import cli
from fedward_core.data.generated import generate
from fedward_core.errors import PlanError
from fedward_core.training.feature_cache import cached_features, count_cached
from fedward_core.training.feature_store import FeatureStore, size_limit
from tests.support.examples import model_of


@pytest.fixture
def backbone():
    return model_of("lenet", train="head", image_size=16).backbone


@pytest.fixture
def two_sets(tmp_path, monkeypatch, backbone):
    """Two folders of six images, whose features share one shard of the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    files = [tmp_path / ["skin", "skin 2"][n // 6] / "ab"[n % 2] / f"{n}.png" for n in range(12)]
    for file, tile in zip(files, generate(12, 0).images, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(tile).save(file)
    cached_features(backbone, list(map(str, files)), shared_cache())
    return files[:6], files[6:]


@pytest.mark.parametrize("fate", ["in place", "moved", "deleted"])
def test_removing_a_data_set_takes_its_features_and_no_others(two_sets, backbone, tmp_path, fate, capsys):
    named = tmp_path / "skin"
    if fate != "in place":
        moved = named.rename(tmp_path / "moved")
        named = moved if fate == "moved" else named
    assert cli.run(["cache", "remove", str(named)]) == 0
    assert "of 6 images" in capsys.readouterr().out
    (shard,) = shared_cache().rglob("*.npz")
    assert len(np.load(shard)["features"]) == 6
    assert count_cached(backbone, list(map(str, two_sets[1])), shared_cache()) == 6


def test_cache_is_shown_and_cleared_and_a_mistyped_name_is_refused(two_sets, tmp_path, capsys):
    assert cli.run(["cache", "remove", str(tmp_path / "skn")]) == 1
    assert cli.run(["cache", "show"]) == 0
    assert capsys.readouterr().out.splitlines()[1].endswith(str(tmp_path))
    (shared_cache() / "v1-old").mkdir()
    np.savez(shared_cache() / "v1-old" / "a.npz", keys=np.array(["ab"]), features=np.ones((1, 2)))
    assert cli.run(["cache", "clear"]) == 0
    assert "of 13 images" in capsys.readouterr().out
    assert not list(shared_cache().rglob("*.npz"))


def test_limit_drops_the_shards_that_were_used_longest_ago(tmp_path, monkeypatch):
    store = FeatureStore(tmp_path)
    for age, key in enumerate("abc"):
        store.write(f"v2-{key}", [key], [tmp_path], np.ones((1, 10_000), np.float32))
        os.utime(next((tmp_path / f"v2-{key}").iterdir()), (age, age))
    store.read("v2-a", {"a"})
    monkeypatch.setenv("FEDWARD_CACHE_GB", "0.0001")
    store.prune()
    assert [key for key in "abc" if store.read(f"v2-{key}", {key})] == ["a", "c"]


def test_extraction_keeps_to_the_limit_and_still_gives_every_row(two_sets, backbone, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDWARD_CACHE_GB", "0")
    assert cached_features(backbone, list(map(str, two_sets[0])), tmp_path / "none").any(axis=1).all()
    assert not list((tmp_path / "none").rglob("*.npz"))


@pytest.mark.parametrize("typed", ["10 GB", "-1", "nan", "inf"])
def test_limit_that_is_no_size_is_refused(typed, monkeypatch):
    monkeypatch.setenv("FEDWARD_CACHE_GB", typed)
    with pytest.raises(PlanError, match="FEDWARD_CACHE_GB"):
        size_limit()
