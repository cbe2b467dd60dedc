import hashlib
import io
import shutil
import urllib.request
from pathlib import Path

import numpy as np
import pytest

from fedward_core.data import medmnist
from fedward_core.data.catalogue import SPLITS, Catalogue
from fedward_core.data.generated import generate
from fedward_core.data.images import read_images
from fedward_core.data.sources import find_images, read_catalogue
from fedward_core.data.splits import hashed_split
from fedward_core.errors import DataError
from fedward_core.flower import isolation
from fedward_core.inputs import input_for
from fedward_core.settings import DataSettings, ModelSettings
from tests.support.image_files import dicom, empty_files, named_table, picture, table


def read(path, classes=(), **options):
    return read_catalogue(DataSettings(path=str(path), **options), classes=classes)


def pictures(root, names):
    for name in names:
        picture(root / name)
    return root


def archive(path, shape=(28, 28), classes=2, **replaced):
    arrays = {}
    for split in ("train", "val", "test"):
        arrays[f"{split}_images"] = np.stack([np.full(shape, label, np.uint8) for label in range(classes)])
        arrays[f"{split}_labels"] = np.arange(classes, dtype=np.uint8)[:, None]
    np.savez_compressed(path, **arrays | replaced)
    return path


def test_class_folders_ignore_strays_and_say_what_else_was_left(tmp_path):
    pictures(tmp_path, ["b/1.png", "a/deep/1.JPG", "a/._1.jpg", "__MACOSX/a/1.png", ".git/1.png"])
    for stray in (".DS_Store", "a/Thumbs.db", "a/scan.heic"):
        (tmp_path / stray).write_text("x")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    catalogue = read(tmp_path)
    assert catalogue.images == [f"{tmp_path}/a/deep/1.JPG", f"{tmp_path}/b/1.png"]
    assert (catalogue.classes, catalogue.patients.tolist()) == (("a", "b"), [0, 1])
    assert "Ignored files that are not images: a/scan.heic." in catalogue.notes
    assert find_images([tmp_path, tmp_path / "b" / "1.png"]) == [Path(image) for image in catalogue.images]


def test_finding_no_images_is_an_error(tmp_path):
    for path in (tmp_path, tmp_path / "gone"):
        with pytest.raises(DataError, match="Check the path"):
            find_images([path])


def test_split_folders_name_the_split(tmp_path):
    catalogue = read(pictures(tmp_path, ["Test/b/1.png", "train/a/1.png", "validation/a/1.png"]))
    assert [(r.split, r.label) for r in catalogue.records] == [("test", 1), ("train", 0), ("val", 0)]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/1.png", "b/1.png", "loose.png"], "loose.png: it is in no class folder"),
        (["train/a/1.png", "train/b/1.png", "extra/a/1.png"], "extra/a/1.png: it is outside"),
    ],
)
def test_an_image_without_a_place_is_not_dropped(tmp_path, names, message):
    with pytest.raises(DataError, match=message):
        read(pictures(tmp_path, names))


def test_a_broken_link_is_found_before_training(tmp_path):
    (pictures(tmp_path, ["a/1.png", "b/1.png"]) / "a" / "2.png").symlink_to(tmp_path / "gone")
    with pytest.raises(DataError, match=r"a/2\.png: it is a link to a missing file"):
        read(tmp_path)


def test_dicom_patient_ids_group_images(tmp_path):
    for name, patient in [("a/1.dcm", "0042"), ("a/IM2", "0042"), ("b/1.2.840.3", "42"), ("b/4.dcm", "")]:
        dicom(tmp_path / name, np.zeros((4, 4), np.uint8), PatientID=patient)
    assert [record.patient for record in read(tmp_path).records] == ["0042", "0042", "42", "image:b/4.dcm"]


def test_breakhis_loads_as_downloaded_grouped_by_patient(tmp_path):
    for kind, tumour, slide in [
        ("benign", "B_A", "22549AB"),
        ("benign", "B_A", "22549G"),
        ("x", "M_DC", "25"),
    ]:
        folder = f"BreaKHis_v1/histology_slides/breast/{kind}/SOB/type/SOB_{tumour}_14-{slide}/40X"
        picture(tmp_path / folder / f"SOB_{tumour}-14-{slide}-40-001.png")
    catalogue = read(tmp_path)
    assert catalogue.classes == ("benign", "malignant")
    assert [(r.label, r.patient) for r in catalogue.records] == [
        (0, "14-22549"),
        (0, "14-22549"),
        (1, "14-25"),
    ]
    assert read(tmp_path, ["ductal_carcinoma", "adenosis"]).labels.tolist() == [1, 1, 0]


def test_splits_survive_moving_the_folder_and_adding_data(tmp_path):
    def splits(root):
        return {record.row: record.split for record in read(root).records}

    before = splits(pictures(tmp_path / "old", [f"{n % 2}/{n}.png" for n in range(40)]))
    after = splits(pictures((tmp_path / "old").rename(tmp_path / "new"), [f"0/0{n}.png" for n in range(9)]))
    assert set(before.values()) == {"train", "val", "test"}
    assert before.items() < after.items()


def test_hashed_splits_have_the_asked_sizes_and_never_change():
    splits = [hashed_split(f"P{n}", val_fraction=0.1, test_fraction=0.3) for n in range(5000)]
    assert splits.count("val") / 5000 == pytest.approx(0.1, abs=0.02)
    assert splits.count("test") / 5000 == pytest.approx(0.3, abs=0.02)
    # Sites' privacy budgets rely on this: a new hash would move patients between splits.
    assert "".join(split[1] for split in splits[:24]) == "eerreeeaeareeerrrerrrrrr"


def test_a_split_that_a_table_lacks_is_taken_from_training_patients_only_if_asked(tmp_path):
    rows = [f"{n}.png,{n % 2},p{n // 2},{'test' if n < 10 else 'train' if n % 2 else ''}" for n in range(60)]
    path = named_table(tmp_path, "image,label,patient,split", rows)
    assert len(read(path).split("val")) == 0
    assert any("names no val split" in note and "from_train=[val]" in note for note in read(path).notes)
    catalogue = read(path, from_train=["val"])
    assert catalogue.split("test").images == catalogue.images[:10]
    assert len(catalogue.split("val")) > 0
    assert len({(record.patient, record.split) for record in catalogue.records}) == 30


def test_a_split_without_a_folder_is_taken_from_training_patients(tmp_path):
    names = [f"{split}/{n % 2}/{n}.png" for split in ("train", "test") for n in range(30)]
    catalogue = read(empty_files(tmp_path, names))
    assert {record.row.partition("/")[0] for record in catalogue.split("val").records} == {"train"}
    assert len(catalogue.split("test")) == 30
    (tmp_path / "val").mkdir()
    assert len(read(tmp_path).split("train")) == 30


@pytest.mark.parametrize(("first", "second"), [("P1", "p1 "), ("1000", "1000.0"), ("1000", '"1,000"')])
def test_one_patient_spelled_two_ways_is_one_patient(tmp_path, first, second):
    catalogue = read(table(tmp_path, f"image,label,patient\na.png,0,{first}\nb.png,1,{second}\nc.png,1,\n"))
    assert catalogue.patients.tolist() == [0, 0, 1]
    assert any("No patient is named for table.csv row 4" in note for note in catalogue.notes)


@pytest.mark.parametrize("size", [28, 64, 128, 224])
def test_every_2d_medmnist_set_loads_with_its_task(tmp_path, monkeypatch, size):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".medmnist").mkdir()
    sets = {name: info for name, info in medmnist._registry().items() if "3d" not in name}
    assert len(sets) == 12
    for name, info in sets.items():
        shape, classes = (size, size, 3)[: 2 if info["n_channels"] == 1 else 3], len(info["label"])
        marks = {
            f"{split}_labels": np.eye(classes, dtype=np.uint8) for split in SPLITS if name == "chestmnist"
        }
        archive(tmp_path / ".medmnist" / f"{name}{f'_{size}' * (size != 28)}.npz", shape, classes, **marks)
        test = read_catalogue(DataSettings(medmnist=name, medmnist_size=size)).split("test")
        assert test.task == {"chestmnist": "multilabel", "retinamnist": "ordinal"}.get(name, "multiclass")
        assert [test.names_of(record.label) for record in test.records] == [[each] for each in test.classes]
        assert test.classes == tuple(info["label"].values())
        assert (read_images(test.images, 32) == np.arange(classes)[:, None, None, None]).all()


@pytest.mark.parametrize("size", [28, 64])
def test_every_3d_medmnist_set_loads_as_volumes(tmp_path, monkeypatch, size):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".medmnist").mkdir()
    sets = {name: info for name, info in medmnist._registry().items() if "3d" in name}
    assert len(sets) == 6
    for name, info in sets.items():
        archive(
            tmp_path / ".medmnist" / f"{name}{f'_{size}' * (size != 28)}.npz", (size,) * 3, len(info["label"])
        )
        test = read_catalogue(DataSettings(medmnist=name, medmnist_size=size)).split("test")
        assert (test.input, test.classes) == ("volume", tuple(info["label"].values()))
        assert (input_for(ModelSettings(input="volume")).cube(test.images[1]) == test.labels[1]).all()


@pytest.mark.parametrize(("name", "message"), [("organmnist3d", "28 or 64"), ("path", '"pathmnist"')])
def test_other_medmnist_sets_are_refused_by_name(name, message):
    with pytest.raises(DataError, match=message):
        read_catalogue(DataSettings(medmnist=name, medmnist_size=128))


def test_a_download_is_kept_only_if_its_checksum_matches(tmp_path, monkeypatch):
    content = archive(tmp_path / "source.npz").read_bytes()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(urllib.request, "urlopen", lambda url, timeout: io.BytesIO(content))
    with pytest.raises(DataError, match="checksum"):
        read_catalogue(DataSettings(medmnist="breastmnist", generated=100), scratch=tmp_path)
    assert not list((tmp_path / ".medmnist").iterdir())
    monkeypatch.setitem(medmnist._registry()["breastmnist"], "MD5", hashlib.md5(content).hexdigest())
    assert len(read_catalogue(DataSettings(medmnist="breastmnist"))) == 6


def test_a_download_under_flowers_temporary_home_goes_to_the_users_own(tmp_path, monkeypatch):
    content = archive(tmp_path / "source.npz").read_bytes()
    monkeypatch.setattr(isolation, "USER_HOME", tmp_path / "user")
    monkeypatch.setenv("HOME", isolation.environment(tmp_path / "scratch")["HOME"])
    monkeypatch.setattr(urllib.request, "urlopen", lambda url, timeout: io.BytesIO(content))
    monkeypatch.setitem(medmnist._registry()["breastmnist"], "MD5", hashlib.md5(content).hexdigest())
    catalogue = read_catalogue(DataSettings(medmnist="breastmnist"))
    shutil.rmtree(tmp_path / "scratch")
    assert catalogue.images[0].startswith(f"{tmp_path}/user/.medmnist/breastmnist.npz")
    assert len(read_images(catalogue.images, 28)) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (8, 8, 8, 8)}, "no images or volumes"),
        ({"val_labels": np.zeros((2, 14))}, "different numbers of labels"),
        ({"val_labels": np.zeros((2, 28, 28))}, "segmentation"),
        ({"val_labels": np.zeros(3)}, "2 images and 3 labels"),
        ({"val_labels": np.array([{}, {}])}, "Object arrays"),
    ],
)
def test_an_unfit_archive_is_refused(tmp_path, options, message):
    with pytest.raises(DataError, match=message):
        read(archive(tmp_path / "mine.npz", **options))


@pytest.mark.parametrize("path", ["gone.csv", ""])
def test_real_data_never_falls_back_to_generated_tiles(tmp_path, path):
    with pytest.raises(DataError, match="not a file or a folder"):
        read_catalogue(DataSettings(path=path, generated=100), scratch=tmp_path)


def test_a_path_that_cannot_be_reached_is_refused_with_the_cause(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(DataError, match="cannot be read: Too many levels"):
        read_catalogue(DataSettings(path=str(tmp_path / "loop" / "labels.csv")))


def test_generated_tiles_say_so_and_take_the_plans_classes(tmp_path):
    classes = tuple("fedcba")
    catalogue = read_catalogue(DataSettings(generated=200), classes=classes, scratch=tmp_path, seed=3)
    tiles = generate(200, 3, 6)
    assert catalogue.generated
    assert "generated" in catalogue.notes[0]
    assert (catalogue.classes, catalogue.labels.tolist()) == (classes, tiles.labels.tolist())
    assert (read_images(catalogue.images, 28) == tiles.images).all()
    assert set(np.bincount(catalogue.patients)) == {1, 2, 3}


def test_generated_tiles_are_learnable_but_not_trivial():
    def features(tiles):
        return np.hstack([tiles.images.mean(axis=(1, 2)), tiles.images.std(axis=(1, 2)), np.ones((1000, 1))])

    train, test = generate(1000, 0), generate(1000, 1)
    weights = np.linalg.lstsq(features(train), np.eye(4)[train.labels])[0]
    assert 0.75 < ((features(test) @ weights).argmax(axis=1) == test.labels).mean() < 0.98


def test_a_saved_catalogue_loads_unchanged_and_is_versioned(tmp_path):
    catalogue, path = read_catalogue(DataSettings(generated=20), scratch=tmp_path), tmp_path / "share.json"
    catalogue.save(path)
    assert Catalogue.load(path) == catalogue
    path.write_text(path.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(DataError, match="its format is 3"):
        Catalogue.load(path)
