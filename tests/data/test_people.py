import numpy as np
import pytest

from tests.support.image_files import dicom, empty_files, table
from tests.support.surveys import Seen, columns


@pytest.mark.parametrize(
    "header",
    ["MRN", "PatientID", "Patient No.", "anon_patient_id", "Participant", "person_id", "PTID", "NHS number"],
)
@pytest.mark.parametrize("narrower", ["lesion_id", "case_id", "StudyInstanceUID"])
def test_a_column_for_the_person_outranks_one_for_the_lesion_or_case(tmp_path, header, narrower):
    seen = Seen(columns(tmp_path, **{narrower: "abcd", header: "ppqq"}))
    assert (seen.ids, seen.catalogue.unit, seen.problems) == (list("ppqq"), "patient", "")


@pytest.mark.parametrize(
    ("header", "unit"), [("lesion_id", "lesion"), ("Accession Number", "case"), ("slide_id", "case")]
)
def test_ids_of_less_than_a_person_say_so_and_list_the_other_columns(tmp_path, header, unit):
    path = columns(tmp_path, **{header: "aabb", "Kennung": "pppq"})
    seen = Seen(path)
    assert (seen.ids, seen.catalogue.unit) == (list("aabb"), unit)
    assert "not people" in seen.notes
    assert "data.columns.patient: Kennung" in seen.notes
    assert Seen(path, columns={"patient": header}).catalogue.unit == unit
    assert Seen(path, columns={"patient": "Kennung"}).catalogue.unit == "patient"
    assert Seen(path, unit="patient").catalogue.unit == "patient"


@pytest.mark.parametrize("header", ["Patient Age", "patient_sex", "pT", "lesion", "case"])
def test_a_column_that_describes_the_patient_does_not_name_them(tmp_path, header):
    path = columns(tmp_path, **{header: "1122"})
    assert Seen(path).catalogue.unit == "image"
    assert "4 images have no id" in Seen(path, unit="patient").problems


def test_rows_without_a_patient_fall_back_to_their_lesion(tmp_path):
    seen = Seen(columns(tmp_path, patient=["7", "8", "", ""], lesion_id="1277"))
    assert (seen.ids, seen.catalogue.unit) == (["7", "8", "lesion:7", "lesion:7"], "lesion")
    assert "row 3: it names no patient" in Seen(columns(tmp_path, patient=["7", ""], lesion_id="11")).problems


def test_dicom_patients_outrank_a_case_column_unless_they_split_a_case(tmp_path):
    for number, patient in enumerate("ppq"):
        dicom(tmp_path / f"{number}.dcm", np.zeros((4, 4), np.uint8), PatientID=patient)
    text = "image,label,case_id\n0.dcm,x,1\n1.dcm,y,2\n2.dcm,x,{}"
    seen = Seen(table(tmp_path, text.format(3), images=()))
    assert (seen.ids, seen.catalogue.unit) == (list("ppq"), "patient")
    assert 'case "2" has several patient ids' in Seen(table(tmp_path, text.format(2), images=())).problems


@pytest.mark.parametrize(
    "word", ["NA", "n/a", "#N/A", "NaN", "NULL", "None", "-", "?", "unknown", "Anonymous", "xxxx"]
)
def test_a_placeholder_names_nobody(tmp_path, word):
    seen = Seen(columns(tmp_path, patient=[word, word, "p", "p"]))
    assert (seen.patients, seen.catalogue.unit, seen.problems) == (3, "image", "")
    assert "placeholders" in seen.notes


def test_one_dicom_id_for_everyone_is_a_problem_until_it_is_declared(tmp_path):
    for number in range(4):
        dicom(tmp_path / "ab"[number % 2] / f"{number}.dcm", np.zeros((4, 4), np.uint8), PatientID="Study1")
    assert 'same one, "Study1", so it is a placeholder' in Seen(tmp_path).problems
    seen = Seen(tmp_path, placeholders=["study1"])
    assert (seen.patients, seen.catalogue.unit, seen.problems) == (4, "image", "")


@pytest.mark.parametrize(("id_", "refused"), [("0", True), ("999999", True), ("-1", True), ("p70", False)])
def test_an_id_with_far_more_images_than_others_is_queried(tmp_path, id_, refused):
    seen = Seen(columns(tmp_path, patient=[id_] * 12 + list("abcdef")))
    assert "may be a placeholder" in (seen.problems if refused else seen.notes)
    assert bool(seen.problems) == refused
    assert not Seen(columns(tmp_path, patient=[id_, id_, *"abcdef"])).problems


@pytest.mark.parametrize(
    "id_", ["4.8E+11", "4,80001E+11", "1e+16", "1.2345678901234568e17", "3-Mar", "Mar-21", "03/01/2027"]
)
def test_an_id_that_a_spreadsheet_rewrote_is_a_problem(tmp_path, id_):
    assert f'row 2: id "{id_}"' in Seen(columns(tmp_path, patient=[id_, "p"])).problems


@pytest.mark.parametrize("id_", ["12E34", "1E5", "MAR-21", "14-22549", "1.2.840.1", "2021-0042", "Nan1"])
def test_an_id_that_only_looks_odd_is_kept(tmp_path, id_):
    seen = Seen(columns(tmp_path, patient=[id_, "p"]))
    assert (seen.ids[0], seen.problems) == (id_, "")


@pytest.mark.parametrize(("step", "damaged"), [(10**3, True), (10**12, True), (1, False)])
def test_long_ids_whose_last_digits_became_zeros_are_a_problem(tmp_path, step, damaged):
    ids = [123456 * 10**12 + n * step for n in range(8)]
    assert ("lost their last digits" in Seen(columns(tmp_path, patient=ids)).problems) == damaged


def test_ids_kept_as_text_for_a_spreadsheet_read_as_they_look(tmp_path):
    seen = Seen(table(tmp_path, 'image,label,patient\na.png,x,="007"\nb.png,y,\'007\nc.png,y,007\n'))
    assert seen.ids == ["007"] * 3


@pytest.mark.parametrize("forms", [("{:05}", "{}"), ("P-{:03}", "P{}"), ("ab_{}", "AB {}")])
def test_ids_in_two_forms_are_queried_and_can_be_joined_or_kept_apart(tmp_path, forms):
    path = columns(tmp_path, patient=[form.format(n) for form in forms for n in range(1, 5)])
    assert "two forms" in Seen(path).problems
    for choice, patients in (("same", 4), ("different", 8)):
        seen = Seen(path, similar_ids=choice)
        assert (seen.patients, seen.problems) == (patients, "")


def test_hospitals_that_number_their_own_patients_are_queried(tmp_path):
    path = columns(tmp_path, patient=[*range(9), *range(4)], site=["north"] * 9 + ["south"] * 4)
    assert "4 patient ids occur at several sites" in Seen(path).problems
    for choice, patients in (("per_site", 13), ("shared", 9)):
        seen = Seen(path, patient_ids=choice)
        assert (seen.patients, seen.problems) == (patients, "")


def test_a_few_people_at_two_hospitals_are_only_noted(tmp_path):
    seen = Seen(columns(tmp_path, patient=[*range(12), *range(9, 21)], site="n" * 12 + "s" * 12))
    assert (seen.patients, seen.problems) == (21, "")
    assert "3 patient ids occur at several sites" in seen.notes


@pytest.mark.parametrize("header", ["hospital", "Institution", "centre", "center_id"])
def test_a_hospital_column_outranks_site(tmp_path, header):
    path = columns(tmp_path, **{"site": "1212", header: ["St Mary's", "st. marys", "St Mary's", "NA"]})
    assert [record.site for record in Seen(path).catalogue.records] == ["St Mary's"] * 3 + [None]
    assert Seen(path, columns={"site": "site"}).catalogue.column("site") == list("1212")
    assert [record.site for record in Seen(path, columns={"site": "site"}).catalogue.records] == list("1212")


def test_a_site_column_of_body_parts_names_no_hospital(tmp_path):
    seen = Seen(columns(tmp_path, site=["left arm", "Back", "head/neck", "other"]))
    assert {record.site for record in seen.catalogue.records} == {None}
    assert "parts of the body" in seen.notes


def test_patient_folders_in_a_tables_paths_name_the_patient(tmp_path):
    images = [f"train/patient{n // 2:05}/study{n % 2}/view1.jpg" for n in range(4)]
    seen = Seen(columns(tmp_path, image=images, study_id="1234"))
    assert (seen.patients, seen.catalogue.unit) == (2, "patient")


def test_the_pattern_that_a_note_suggests_finds_patients_in_file_names(tmp_path):
    empty_files(tmp_path, [f"{'ab'[n % 2]}/{n}_{eye}.png" for n in range(4) for eye in ("left", "right")])
    pattern = Seen(tmp_path).notes.partition("data.patient_pattern='")[2].partition("'")[0]
    seen = Seen(tmp_path, patient_pattern=pattern)
    assert (sorted(set(seen.ids)), seen.catalogue.unit) == (list("0123"), "patient")
