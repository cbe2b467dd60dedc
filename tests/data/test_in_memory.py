import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fedward_core.data.images import read_images
from fedward_core.data.in_memory import split_off_data
from fedward_core.data.sources import read_catalogue
from fedward_core.errors import DataError
from fedward_core.settings import DataSettings
from tests.support.image_files import empty_files

PIXELS = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)


def read(data, scratch, **options):
    given, rest = split_off_data(data)
    return read_catalogue(DataSettings(**rest), given=given, scratch=scratch, **options)


@pytest.mark.parametrize(
    "images",
    [
        PIXELS,
        PIXELS.transpose(0, 3, 1, 2),
        PIXELS / 255,
        PIXELS.astype(int),
        list(map(Image.fromarray, PIXELS)),
    ],
)
def test_images_in_any_usual_form_give_the_same_pixels(tmp_path, images):
    catalogue = read((images, np.array([[0], [1], [0], [1]])), tmp_path)
    assert (read_images(catalogue.images, 8) == PIXELS).all()
    assert (catalogue.labels.tolist(), catalogue.unit) == ([0, 1, 0, 1], "image")


def test_images_may_differ_in_size_and_come_by_split(tmp_path):
    parts = {"train_images": [PIXELS[0], PIXELS[1, :6, :, 0]], "train_labels": "ab"}
    catalogue = read(parts | {"test_images": PIXELS[2:], "test_labels": "ba"}, tmp_path)
    assert catalogue.column("split") == ["train", "train", "test", "test"]
    assert (read_images(catalogue.images, 8)[[0, 2, 3]] == PIXELS[[0, 2, 3]]).all()


@pytest.mark.parametrize(
    "labels",
    [
        [["a", "b"], ["a"], [], {"b"}],
        np.array([[1, 1], [1, 0], [0, 0], [0, 1]], float),
        pd.DataFrame({"b": [True, False, False, True], "a": [1, 1, None, 0]}),
    ],
)
def test_findings_may_be_lists_or_columns(tmp_path, labels):
    catalogue = read({"images": PIXELS, "labels": labels}, tmp_path, classes=["a", "b"])
    assert catalogue.labels.tolist() == [[1, 1], [1, 0], [0, 0], [0, 1]]


def test_a_data_frame_reads_like_its_table(tmp_path):
    empty_files(tmp_path, ["in/a.png", "in/b.png", "in/c.png"])
    cells = {"file": ["a.png", tmp_path / "in/b.png", "c"], "Befund": [1.0, 2, 1], "MRN": [7, 7, None]}
    frame = pd.DataFrame(cells, index=[5, 3, 9])
    catalogue = read({"path": frame, "root": str(tmp_path / "in"), "columns": {"label": "Befund"}}, tmp_path)
    assert catalogue.images == [f"{tmp_path}/in/{name}.png" for name in "abc"]
    assert (catalogue.classes, [r.patient for r in catalogue.records]) == (
        ("1", "2"),
        ["7", "7", "image:c.png"],
    )


def test_volumes_are_recognised(tmp_path):
    assert read((np.zeros((2, 1, 8, 8, 8), np.uint8), [0, 1]), tmp_path).input == "volume"


def test_patients_may_be_none_and_labels_may_be_bytes(tmp_path):
    catalogue = read((PIXELS, np.array([b"mel", b"nv"] * 2), None), tmp_path)
    assert (catalogue.classes, catalogue.unit) == (("mel", "nv"), "image")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            {
                "train_images": PIXELS[:3],
                "train_labels": "a",
                "test_images": PIXELS[3:],
                "test_labels": "aba",
            },
            "3 train_images and 1 train_labels",
        ),
        ((iter(PIXELS), "abab"), "image cannot be counted"),
        ((PIXELS, np.array(1)), "label cannot be counted"),
        (pd.DataFrame([["a", "b", "c"]], columns=["image", "label", "label"]), 'two columns called "label"'),
    ],
)
def test_data_whose_parts_cannot_be_paired_is_refused(tmp_path, data, message):
    with pytest.raises(DataError, match=message):
        read(data, tmp_path)
