import itertools

import pytest

from fedward_core.errors import DataError, PlanError
from fedward_core.settings import DataSettings
from tests.support.image_files import empty_files, picture
from tests.support.surveys import Seen

CLASSES = ("benign", "malignant")
NUMBERS = ("8863", "8864", "9022", "10253", "12749")


def tree(root, *levels, files=("1.png",)):
    """Every combination of the levels' names, each with these files."""
    return empty_files(root, map("/".join, itertools.product(*levels, files)))


@pytest.mark.parametrize(
    "names",
    [
        ("train_set", "test_set"),
        ("Training Data", "Testing Data"),
        ("seg_train", "seg_test"),
        ("train2017", "test2017"),
        ("TrainImages", "TestImages"),
        ("1. Training Set", "2. Testing Set"),
        ("ISIC_Task3_Training_Input", "ISIC_Task3_Test_Input"),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_split_folders_are_not_classes_above_or_below_them(tmp_path, names, order):
    seen = Seen(tree(tmp_path, *(names, CLASSES)[::order]), from_train=[])
    assert (seen.catalogue.classes, seen.problems) == (CLASSES, "")
    assert {(names[0] in r.row, r.split) for r in seen.catalogue.records} == {
        (True, "train"),
        (False, "test"),
    }


@pytest.mark.parametrize(
    "levels",
    [
        [("fold_0", "fold_1", "fold_2"), CLASSES],
        [("Batch 1", "Batch 2"), CLASSES],
        [("Dataset_2021",), ("images",), CLASSES],
        [("40X", "100X", "200X", "400X"), CLASSES],
        [CLASSES, ("images",)],
        [CLASSES, ("left", "right")],
    ],
)
def test_folders_that_only_hold_things_are_neither_classes_nor_patients(tmp_path, levels):
    seen = Seen(tree(tmp_path, *levels))
    assert (seen.catalogue.classes, seen.catalogue.unit, seen.problems) == (CLASSES, "image", "")


@pytest.mark.parametrize(
    "classes",
    [
        tuple("01234"),
        ("test_negative", "test_positive"),
        ("case", "control"),
        ("pT1", "pT2", "pT3", "pT4"),
        ("01_TUMOR", "02_STROMA", "03_COMPLEX", "04_LYMPHO"),
        ("AP", "PA"),
        ("mask", "no_mask"),
    ],
)
def test_classes_with_misleading_names_stay_classes(tmp_path, classes):
    seen = Seen(empty_files(tmp_path, [f"{name}/{number}.png" for number, name in enumerate(classes)]))
    assert (seen.catalogue.classes, seen.problems) == (classes, "")


@pytest.mark.parametrize(
    ("people", "unit"),
    [
        (NUMBERS, "patient"),
        (tuple("12345"), "patient"),
        (("sub-01", "Patient_2", "subject 3"), "patient"),
        (("TCGA-A1-0001", "TCGA-B2-0002", "TCGA-A1-0003", "TCGA-C4-0004"), "patient"),
        (("case1", "case2", "case3", "case4"), "case"),
    ],
)
@pytest.mark.parametrize("classes", [CLASSES, ("0", "1")])
@pytest.mark.parametrize("order", [1, -1])
def test_patient_folders_are_found_above_or_below_class_folders(tmp_path, people, unit, classes, order):
    seen = Seen(tree(tmp_path, *(people, classes)[::order], files=("1.png", "2.png")))
    assert (seen.catalogue.classes, set(seen.ids), seen.problems) == (classes, set(people), "")
    assert seen.catalogue.unit == unit


def test_class_folders_may_number_their_own_patients(tmp_path):
    tree(tmp_path, CLASSES, ("patient1", "patient2"))
    assert "data.patient_ids=per_folder" in Seen(tmp_path).notes
    assert (Seen(tmp_path).patients, Seen(tmp_path, patient_ids="per_folder").patients) == (2, 4)


def test_subfolders_that_may_be_patients_get_a_note_whose_advice_works(tmp_path):
    empty_files(tmp_path, ["a/ann/1.png", "a/ann/2.png", "a/bob/1.png", "b/cy/1.png"])
    assert "may be patients. If they are, set data.layout=class/patient." in Seen(tmp_path).notes
    seen = Seen(tmp_path, layout="class/patient")
    assert (seen.ids, seen.catalogue.unit) == (["ann", "ann", "bob", "cy"], "patient")


def test_hospital_folders_name_the_site(tmp_path):
    catalogue = Seen(tree(tmp_path, ("hospital_a", "hospital_b"), CLASSES)).catalogue
    assert (catalogue.classes, set(catalogue.column("site"))) == (CLASSES, {"hospital_a", "hospital_b"})


def test_two_levels_that_could_each_be_the_classes_are_queried(tmp_path):
    tree(tmp_path, ("north", "south"), CLASSES)
    with pytest.raises(DataError, match=r"layout is unclear.*data\.layout=patient/class"):
        Seen(tmp_path)
    assert Seen(tmp_path, classes=CLASSES).labels == [*CLASSES, *CLASSES]
    assert Seen(tmp_path, layout="site/class").catalogue.column("site") == ["north"] * 2 + ["south"] * 2


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        ([NUMBERS], "look like patients"),
        ([("patient_1", "patient_2")], "no class folders"),
        ([("fold1", "fold2")], "no class folders"),
        ([("train", "test")], "no class folders.*holds truth.csv"),
        ([("fold1", "fold2"), ("train", "test"), CLASSES], "cross-validation folds"),
    ],
)
def test_folders_without_classes_are_refused_by_name(tmp_path, levels, message):
    (tree(tmp_path, *levels) / "truth.csv").touch()
    with pytest.raises(DataError, match=message):
        Seen(tmp_path)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("benign (1).png", "benign (1)_mask.png"),
        ("benign (1).png", "benign (1)_mask_2.png"),
        ("ISIC_1.jpg", "ISIC_1_Segmentation.png"),
        ("1.png", "1-seg.png"),
        ("1_image.png", "1_gt.png"),
        ("1.png", "mask_1.png"),
        ("images/1.png", "masks/1.png"),
        ("1.jpg", "Ground Truth/1.png"),
    ],
)
def test_masks_are_left_out_and_named(tmp_path, image, mask):
    seen = Seen(tree(tmp_path, CLASSES, files=(image, mask)))
    assert [record.row for record in seen.catalogue.records] == [f"{name}/{image}" for name in CLASSES]
    assert f"2 segmentation masks: benign/{mask}" in seen.notes


def test_names_that_only_resemble_a_masks_are_images(tmp_path):
    assert (
        len(Seen(tree(tmp_path, CLASSES, files=("skin_lesion_1.png", "roi_2.png", "3_no_mask.png"))).ids) == 6
    )


def test_files_without_an_extension_are_images_and_other_kinds_are_refused(tmp_path):
    picture(tmp_path / "a" / "1.jpg").rename(tmp_path / "a" / "1")
    seen = Seen(empty_files(tmp_path, ["b/1.png", "b/2.nrrd", "b/3.ndpi", "b/4.mp4"]))
    assert seen.labels == ["a", "b"]
    assert all(f"it is a {kind}" in seen.problems for kind in ("volume", "whole-slide file", "video"))


def test_a_folder_of_unlabelled_images_is_no_class_and_can_be_excluded(tmp_path):
    tree(tmp_path, (*CLASSES, "unlabelled"))
    assert "unlabelled/1.png: it has no label" in Seen(tmp_path).problems
    seen = Seen(tmp_path, exclude=["unlabelled"])
    assert (seen.labels, seen.problems) == (list(CLASSES), "")


@pytest.mark.parametrize(
    "options", [{"layout": "patient"}, {"layout": "class/person"}, {"patient_pattern": "("}]
)
def test_a_layout_or_pattern_that_cannot_work_is_refused(options):
    with pytest.raises(PlanError, match=next(iter(options))):
        DataSettings.parse(options, source="settings")
