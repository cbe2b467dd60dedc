import csv
import io
import re
import shutil
import zipfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedward_core.data.sources import read_catalogue
from fedward_core.errors import DataError
from fedward_core.settings import DataSettings
from tests.support.image_files import picture, table

PLAIN = "image,label,patient\na.png,nævus,007\nb.png,mel,7\nc.png,nævus,007\n"
EXPECTED = [("a.png", "nævus", "007"), ("b.png", "mel", "7"), ("c.png", "nævus", "007")]


def read(path, classes=(), **options):
    return read_catalogue(DataSettings(path=str(path), **options), classes=classes)


def content(catalogue):
    return [(Path(r.image).name, catalogue.classes[r.label], r.patient) for r in catalogue.records]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN, "utf-8"),
        (PLAIN, "utf-8-sig"),
        (PLAIN.replace(",", ";").replace("\n", "\r\n"), "cp1252"),
        (PLAIN.replace(",", "\t"), "utf-16"),
        (PLAIN.replace("\n", "\r"), "utf-8"),
        ("sep=;\n" + PLAIN.replace(",", ";"), "utf-8"),
        ("Skin study, 2024\n\n" + PLAIN + ",,\n\n", "utf-8"),
        (PLAIN.replace(",", " , ").replace("mel ", '"mel"'), "utf-8"),
        (PLAIN.replace("image,label,patient", "File Name,Diagnosis,Patient ID"), "utf-8"),
        (PLAIN.replace("b.png", "image,label,patient\nb.png"), "utf-8"),
        (PLAIN.replace(".png", ""), "utf-8"),
        (PLAIN.replace("a.png", ".\\A.PNG"), "utf-8"),
        (PLAIN.replace("c.png,nævus", "c.png,NÆVUS\u00a0").replace("b.png,", "b.png,\u200b"), "utf-8"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    assert content(read(table(tmp_path, text, encoding=encoding), ["mel", "nævus"])) == EXPECTED


CELLS = st.text("abZ019 ,;\t|\"'é病", min_size=1, max_size=8).filter(str.strip)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(patients=st.tuples(CELLS, CELLS), delimiter=st.sampled_from(",;\t"), quoting=st.sampled_from([0, 1]))
def test_any_cell_survives_quoting(tmp_path_factory, patients, delimiter, quoting):
    text = io.StringIO()
    rows = [
        ("patient", "image", "label"),
        (f"x{patients[0]}", "a.png", "0"),
        (f"y{patients[1]}", "b.png", "1"),
    ]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    path = table(tmp_path_factory.getbasetemp(), text.getvalue(), images=("a.png", "b.png"))
    assert [r.patient for r in read(path).records] == [" ".join(row[0].split()) for row in rows[1:]]


def test_a_workbook_reads_as_it_looks(tmp_path):
    table(tmp_path, "")
    book = openpyxl.Workbook()
    book.active["A1"] = "Notes on the study"
    sheet = book.create_sheet("Labels")
    for row in (["Title"], ["image", "label", "patient"], ["a.png", 1.0, 7], ["b.png", 2], ["c.png", 1, 7]):
        sheet.append(row)
    sheet["C3"].number_format = "000"
    sheet.merge_cells("C3:C4")
    book.save(tmp_path / "t.xlsx")
    catalogue = read(tmp_path / "t.xlsx")
    assert content(catalogue) == [("a.png", "1", "007"), ("b.png", "2", "007"), ("c.png", "1", "7")]
    assert catalogue.records[0].row == 't.xlsx sheet "Labels" row 3'

    book.copy_worksheet(sheet)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(DataError, match="Keep one sheet"):
        read(tmp_path / "t.xlsx")


def test_a_stray_far_cell_is_refused_instead_of_filling_memory(tmp_path):
    book = openpyxl.Workbook()
    book.active["XFD1048576"] = "x"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(DataError, match="over 10,000,000 cells"):
        read(tmp_path / "t.xlsx")


def test_columns_and_aliases_come_from_settings(tmp_path):
    path = table(tmp_path, "Bild,label,Befund,Fall\na.png,x,Melanom,1\nb.png,x,nv,2\n")
    columns = {"image": "bild", "label": "Befund", "patient": "Fall"}
    catalogue = read(path, columns=columns, aliases={"melanom": "mel"})
    assert content(catalogue) == [("a.png", "mel", "1"), ("b.png", "nv", "2")]
    with pytest.raises(DataError, match=r'no column "Person".*data\.columns\.patient'):
        read(path, columns=columns | {"patient": "Person"})


def test_a_site_that_lacks_a_class_keeps_the_plans_indices(tmp_path):
    path = table(tmp_path, "image,label\na.png,NV \nb.png,Melanoma\nc.png,nv\n")
    catalogue = read(path, ["nv", "bcc", "mel"], aliases={"melanoma": "mel"})
    assert (catalogue.classes, catalogue.labels.tolist()) == (("nv", "bcc", "mel"), [0, 2, 0])


def test_classes_read_from_data_are_in_natural_order(tmp_path):
    assert read(table(tmp_path, "image,label\na.png,10.0\nb.png,X\nc.png,2\n")).classes == ("2", "10", "X")


def test_one_error_lists_each_problem_by_row(tmp_path):
    rows = ["a.png,nv,1,train", "", "gone.png,nv,2,", "b.png,Melanom,3,", "c.png,,4,", "a.png,nv,1,test"]
    rows += ["d.png,nv,5,holdout", "e.png,nv,benign,6,test", ",nv,7,"]
    path = table(
        tmp_path, "\n".join(["image,label,patient,split", *rows]), images=[f"{c}.png" for c in "abcde"]
    )
    with pytest.raises(DataError) as error:
        read(path, ["nv", "mel"])
    starts = [
        '4: image "gone.png" was not found',
        '5: label "Melanom" is not one of the study\'s classes (nv, mel)',
        "6: it has no label",
        '7: image "a.png" is already listed in table.csv row 2',
        '7: patient "1" is in test here and in train in table.csv row 2',
        '8: split "holdout"',
        "9: it has more cells than the header",
        "10: it names no image",
    ]
    for line, start in zip(str(error.value).splitlines(), starts, strict=True):
        assert line.startswith(f"table.csv row {start}")


def test_a_long_list_of_one_problem_is_capped_and_hides_no_other_kind(tmp_path):
    with pytest.raises(DataError, match=r"and 90 more of this kind \(image not found\)") as error:
        read(table(tmp_path, "image,label\n" + "".join(f"{n}.png,{n % 2}\n" for n in range(100)) + "a.png,"))
    lines = str(error.value).splitlines()
    assert len(lines) == 12
    assert "row 102: it has no label" in lines[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("image,label\n", "no images"),
        ("image,verdict\na.png,x\n", r"it has: image, verdict.*data\.columns\.label"),
        ("image,label,Label\na.png,x,y\n", "two columns"),
        ("image,label\na.png,x\nb.png,x\n", "A study needs 2"),
        ('image,label,note\na.png,x,\nb.png,y,"5 mm\nc.png,x,\n', "row 3: a quotation mark"),
        ('image,label,note,age\na.png,x\nb.png,y,"5 mm\nc.png,x\n', "row 3: a quotation mark"),
        ("image,label\0\0\0", "not text"),
        ("image,mask\na.png,b.png\n", "no segmentation"),
        ("image,label\na.png,b.png\nb.png,c.png\n", "no segmentation"),
        ("image,label\na.png,x\nb.png,=A1\n", "row 3: .*formula =A1, which was never calculated"),
        ("image,label,patient\na.png,x,1\nb.png,y,#REF!\n", "row 3: .*spreadsheet error #REF!"),
        ("image,label\na.png,x\nb.svs,y\n", "row 3: it is a whole-slide file"),
        ("image,label\na.png,x\nb.mha,y\n", "row 3: it is a volume"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(table(tmp_path, text))


def test_a_note_of_several_lines_is_no_problem(tmp_path):
    assert (
        len(read(table(tmp_path, 'image,label,note\na.png,x,"raised,\nred, itchy, 5 mm"\nb.png,y,\n'))) == 2
    )


def test_a_short_name_must_mean_one_file(tmp_path):
    images = ("left/1.png", "right/1.png", "right/2.png")
    assert len(read(table(tmp_path, "image,label\nleft\\1,x\n2,y\n", images=images))) == 2
    with pytest.raises(DataError, match=r"could be left/1\.png or right/1\.png"):
        read(table(tmp_path, "image,label\n1,x\n2,y\n", images=()))
    with pytest.raises(DataError, match=r'"left/2\.png" was not found'):
        read(table(tmp_path, "image,label\nleft/1.png,x\nleft/2.png,y\n", images=()))


@pytest.mark.parametrize("name", ["HAM10000_metadata.csv", "HAM10000_metadata"])
def test_ham10000_loads_as_downloaded_grouped_by_lesion(tmp_path, name):
    rows = ["lesion_id,image_id,dx,dx_type,age,sex,localization,dataset"]
    for number, (lesion, dx) in enumerate([(1, "nv"), (2, "mel"), (1, "nv")]):
        picture(tmp_path / f"HAM10000_images_part_{1 + number % 2}" / f"ISIC_000{number}.jpg")
        rows.append(f"HAM_{lesion},ISIC_000{number},{dx},histo,80.0,male,scalp,rosendahl")
    shutil.copytree(tmp_path / "HAM10000_images_part_1", tmp_path / "second_copy")
    (tmp_path / name).write_text("\n".join(rows))
    catalogue = read(tmp_path)
    assert (catalogue.labels.tolist(), catalogue.patients.tolist()) == ([1, 0, 1], [0, 1, 0])
    assert {record.site for record in catalogue.records} == {"rosendahl"}


@pytest.mark.parametrize(
    "written",
    [
        "/home/ann/export/p7/1.png",
        "D:\\Scans\\images\\p7\\1.png",
        "\\\\pacs\\share\\P7\\1.PNG",
        "file:///mnt/p7/1.png",
        "s3://bucket/v2/images/p7/1.png",
        "../old/p7/1",
        "p7/1.dcm",
    ],
)
def test_a_path_from_another_machine_is_found_by_its_ending(tmp_path, written):
    images = ("images/p7/1.png", "images/p8/1.png")
    catalogue = read(table(tmp_path, f"image,label\n{written},x\nimages/p8/1.png,y\n", images=images))
    assert catalogue.images == [f"{tmp_path}/{image}" for image in images]
    assert catalogue.records[0].patient == "image:images/p7/1.png"


def test_another_patients_file_of_the_same_name_is_never_taken(tmp_path):
    with pytest.raises(DataError, match=r'row 2: image "/old/p7/1\.png" was not found'):
        read(table(tmp_path, "image,label\n/old/p7/1.png,x\na.png,y\n", images=("a.png", "p8/1.png")))


def test_short_names_survive_a_spreadsheet_and_masks_of_the_same_name(tmp_path):
    images = ("images/0007.png", "masks/0007.png", "images/0012.png")
    catalogue = read(table(tmp_path, "id,label\n7,x\n12.0,y\n", images=images))
    assert catalogue.images == [f"{tmp_path}/images/0007.png", f"{tmp_path}/images/0012.png"]


def test_a_table_may_lie_in_a_folder_beside_the_images(tmp_path):
    picture(tmp_path / "images" / "1.png")
    assert len(read(table(tmp_path / "meta", "image,label\nimages/1.png,x\na.png,y\n"))) == 2


def test_a_mask_listed_as_an_image_is_a_problem(tmp_path):
    with pytest.raises(DataError, match=r'row 3: "a_mask\.png" is a segmentation mask'):
        read(table(tmp_path, "image,label\na.png,x\na_mask.png,y\n", images=("a.png", "a_mask.png")))


@pytest.mark.parametrize(
    ("stored", "awaits_calculation", "patient"),
    [
        ('"><f>D2</f><v></v>', True, None),  # As openpyxl writes it.
        ('"><f>D2</f><v>0</v>', True, None),  # As XlsxWriter does.
        ('"><f>D2</f><v>0</v>', False, "0"),
        ('"><f>D2</f><v>17</v>', True, "17"),
        ('" t="str"><f>D2</f><v></v>', False, "image:a.png"),
    ],
)
def test_a_formula_counts_only_once_it_was_calculated(tmp_path, stored, awaits_calculation, patient):
    table(tmp_path, "")
    book, written = openpyxl.Workbook(), io.BytesIO()
    for row in (["image", "label", "patient"], ["a.png", "x", "=D2"], ["b.png", "y", 5]):
        book.active.append(row)
    book.calculation.fullCalcOnLoad = awaits_calculation
    book.save(written)
    with zipfile.ZipFile(written) as original, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as edited:
        for name in original.namelist():
            edited.writestr(name, re.sub('"><f>D2</f>.*?(?=</c>)', stored, original.read(name).decode()))
    if patient:
        assert read(tmp_path / "t.xlsx").records[0].patient == patient
    else:
        with pytest.raises(
            DataError, match='row 2: "patient" holds the formula =D2, which was never calculated'
        ):
            read(tmp_path / "t.xlsx")
