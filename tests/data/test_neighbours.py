"""With the plan held fixed, adding or removing one patient changes nothing about any other."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from fedward_core.data.sources import read_catalogue
from fedward_core.inputs import input_for
from fedward_core.models.classifier import build
from fedward_core.settings import DataSettings, ModelSettings, PartitionSettings
from fedward_core.training.inputs import Inputs
from sim.partition import partition
from tests.support.image_files import dicom, empty_files, picture, table

CLASSES = ("a", "b", "c")
PEOPLE = 60


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    names = [f"{person}-{number}.png" for person in range(PEOPLE + 1) for number in range(3)]
    return empty_files(tmp_path_factory.mktemp("people"), names)


def rows_of(person, label, split, site, images=2, spelling="p"):
    return [f"{person}-{n}.png,{label},{spelling}{person},{site},{split}" for n in range(images)]


def places(path, dealing, seed, **options):
    """Each image's split and site."""
    catalogue = read_catalogue(DataSettings(path=str(path), **options), classes=CLASSES)
    shares = partition(catalogue, dealing, seed).shares
    return {r.image: (r.label, r.split, share.site) for share in shares for r in share.catalogue.records}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    named=st.sampled_from(
        [[""], ["train"], ["train", "train", "test"], ["train", "train", "val"], ["train", ""]]
    ),
    label=st.sampled_from(CLASSES),
    split=st.sampled_from(["", "train", "val", "test"]),
    images=st.integers(1, 3),
    position=st.integers(0, PEOPLE),
    by=st.sampled_from(["site", "iid", "dirichlet"]),
    from_train=st.sampled_from([None, ["val"]]),
    seed=st.integers(0, 3),
)
def test_one_more_patient_in_a_table_moves_nobody(
    folder, named, label, split, images, position, by, from_train, seed
):
    others = [rows_of(n, "ab"[n % 5 % 2], named[n % len(named)], "ns"[n % 7 % 2]) for n in range(PEOPLE)]
    joined = [*others[:position], rows_of(PEOPLE, label, split, "s", images), *others[position:]]
    dealing = PartitionSettings(by=by, hospitals=2, sites_per_hospital=2, alpha=5)
    before, after = (
        places(
            table(folder, "\n".join(["image,label,patient,site,split", *sum(people, [])]), images=()),  # noqa: RUF017
            dealing,
            seed,
            from_train=from_train,
        )
        for people in (others, joined)
    )
    assert before.items() < after.items()


@pytest.mark.parametrize(
    "shape", ["{label}/{person}.png", "{split}/{label}/patient{person}/1.png", "{person}/{label}/1.png"]
)
def test_removing_any_patient_from_folders_moves_nobody(tmp_path, shape):
    splits = ["val", "test", *["train"] * 18]
    names = [shape.format(label="abc"[n % 3], person=100 + n, split=split) for n, split in enumerate(splits)]
    dealing = PartitionSettings(hospitals=2)
    everyone = places(empty_files(tmp_path, names), dealing, 0)
    for name in names:
        (tmp_path / name).unlink()
        assert places(tmp_path, dealing, 0).items() < everyone.items()
        (tmp_path / name).touch()


def test_one_more_patient_changes_nobodys_pixels_or_features(tmp_path):
    random = np.random.default_rng(0)

    def deep(name, most):
        Image.fromarray(random.integers(most, size=(20, 20), dtype=np.uint16)).save(tmp_path / name)
        return str(tmp_path / name)

    def scan(name, most):
        return dicom(tmp_path / name, random.integers(most, size=(20, 20), dtype=np.uint16))

    others = [str(picture(tmp_path / "plain.png")), deep("dim.png", 900), scan("dim.dcm", 900)]
    extremes = [deep("bright.png", 65535), scan("bright.dcm", 65535), deep("black.png", 1)]
    chosen = ModelSettings(name="lenet", train="head", decoding=2)
    model = build(chosen, len(CLASSES), seed=0, private_training=True)

    def seen(images, cache):
        rows = np.array([images.index(image) for image in others])
        features = Inputs(model, images, tmp_path / cache).take(rows)
        return input_for(chosen).read_all(images)[rows], np.asarray(features)

    pixels, features = seen(others, "alone")
    for position, newcomer in enumerate(extremes):
        beside = seen([*others[:position], newcomer, *others[position:]], f"beside-{position}")
        assert (beside[0] == pixels).all()
        assert beside[1] == pytest.approx(features, abs=1e-5)
