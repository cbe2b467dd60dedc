"""Tables of several findings, and of grades."""

import pytest

from fedward_core.data.catalogue import Catalogue
from tests.support.image_files import empty_files
from tests.support.surveys import Seen, columns


def test_nihs_table_reads_as_downloaded(tmp_path):
    header = "Image Index,Finding Labels,Follow-up #,Patient ID,OriginalImage[Width,Height],"
    rows = ["1_000.png,Mass|Edema,0,1,9,9,", "1_001.png,Edema|Mass,1,1,9,9,", "2_000.png,No Finding,0,2,9,9,"]
    empty_files(tmp_path, [f"images_00{n}/images/{row[:9]}" for n, row in enumerate(rows)])
    (tmp_path / "Data_Entry_2017.csv").write_text("\n".join([header, *rows]))
    seen = Seen(tmp_path)
    assert (seen.catalogue.task, seen.catalogue.classes, seen.problems) == (
        "multilabel",
        ("Edema", "Mass"),
        "",
    )
    assert (seen.catalogue.labels.tolist(), seen.ids) == ([[1, 1], [1, 1], [0, 0]], ["1", "1", "2"])
    seen.catalogue.save(tmp_path / "catalogue.json")
    assert Catalogue.load(tmp_path / "catalogue.json") == seen.catalogue
    assert Catalogue(("a", "b"), (), task="multilabel").labels.shape == (0, 2)


@pytest.mark.parametrize(
    ("both", "neither"),
    [("1|2", "No Finding"), ("2; 1", "none"), ("1, 2", "Normal"), ("[1, 2]", "[]"), ("1 2", "healthy")],
)
def test_lists_of_findings_read_alike(tmp_path, both, neither):
    seen = Seen(columns(tmp_path, label=["1", "2", both, neither]))
    assert (seen.labels, seen.problems) == (["1", "2", "1|2", ""], "")


def test_a_list_with_an_unknown_finding_or_none_at_all_is_a_problem(tmp_path):
    path = columns(tmp_path, label=["a|B", "a|Hernia", "", "NA"])
    problems = Seen(path, classes=["a", "b"], task="multilabel").problems.splitlines()
    assert ["Hernia" in problems[0], "no label" in problems[1], "no label" in problems[2]] == [True] * 3
    seen = Seen(path, classes=["a", "b"], aliases={"hernia": "No Finding"}, blank="negative")
    assert seen.labels == ["a|b", "a", ""]


CHEXPERT = {
    "label": None,
    "Sex": ["Male", "Female", "Male"],
    "No Finding": ["", "", "1.0"],
    "Edema": ["1.0", "-1.0", ""],
    "Fracture": ["1.0", "0.0", ""],
}


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, [[1, 1], [-1, 0], [0, 0]]),
        ({"uncertain": "positive"}, [[1, 1], [1, 0], [0, 0]]),
        ({"uncertain": "negative", "blank": "ignore"}, [[1, 1], [0, 0], [-1, -1]]),
    ],
)
def test_a_column_for_each_finding_may_have_uncertain_and_blank_cells(tmp_path, options, labels):
    seen = Seen(columns(tmp_path, **CHEXPERT), **options)
    assert (seen.catalogue.classes, seen.problems) == (("Edema", "Fracture"), "")
    assert seen.catalogue.labels.tolist() == labels


def test_one_row_per_finding_joins_an_images_rows(tmp_path):
    images = [f"{n}.png" for n in (0, 0, 1, 1, 2, 2, 2, 3)]
    findings = ["a", "b", "b", "c", "a", "c", "a", "No finding"]
    seen = Seen(columns(tmp_path, image=images, label=findings))
    assert (seen.labels, seen.problems) == (["a|b", "b|c", "a|c", ""], "")
    by_reader = columns(tmp_path, image=images, label=findings, reader="12121231")
    assert "For one row per finding, set task=multilabel" in Seen(by_reader).problems
    assert (
        "already listed" in Seen(columns(tmp_path, image=images, label=findings, patient="12334445")).problems
    )


def test_an_image_with_both_of_two_classes_is_a_contradiction(tmp_path):
    assert "already listed" in Seen(columns(tmp_path, image=[f"{n // 2}.png" for n in range(8)])).problems


@pytest.mark.parametrize(
    "grades",
    [
        ("-1", "2", "10"),
        ("G1", "G2", "G3"),
        ("stage II", "stage IV", "stage V"),
        ("No_DR", "Mild", "Moderate", "Severe", "Proliferate_DR"),
        ("low", "intermediate", "high"),
    ],
)
def test_grades_are_put_in_order(tmp_path, grades):
    assert Seen(columns(tmp_path, label=grades[::-1]), task="ordinal").catalogue.classes == grades
    assert Seen(columns(tmp_path, label=grades[::-1])).catalogue.task == "multiclass"
    catalogue = Seen(columns(tmp_path, grade=grades[::-1], label=None)).catalogue
    assert (catalogue.task, catalogue.classes) == ("ordinal", grades)


def test_grades_whose_order_is_unclear_must_be_listed(tmp_path):
    path = columns(tmp_path, label=["wet", "dry", "drusen"])
    assert "order of the grades" in Seen(path, task="ordinal").problems
    assert Seen(path, task="ordinal", classes=["drusen", "dry", "wet"]).catalogue.labels.tolist() == [2, 1, 0]


@pytest.mark.parametrize("labels", [["a", "b"] * 40 + ["a|b"], ["a", "b", "a\nmore"], ["a", "b", "c; NOS"]])
def test_one_odd_cell_does_not_change_the_task(tmp_path, labels):
    assert Seen(columns(tmp_path, label=labels)).catalogue.task == "multiclass"


def test_a_slip_does_not_hide_a_findings_column(tmp_path):
    seen = Seen(columns(tmp_path, label=None, a="1101", b="1011", c=["1", "0", "1*", "0"], visits="0123"))
    assert seen.catalogue.classes == ("a", "b", "c")
    assert 'row 4: "c" is "1*"' in seen.problems
