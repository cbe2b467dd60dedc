"""Finding the cases in tables and folders."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from fedward import data_check
from fedward_core.data.cases import cases_among
from fedward_core.data.images import fingerprint
from fedward_core.data.references import name_of, parts_of
from fedward_core.data.sources import find_images, read_catalogue
from fedward_core.decoding import Rules, read_pictures
from fedward_core.errors import DataError
from fedward_core.inputs import INPUTS, input_for
from fedward_core.settings import Columns, DataSettings, ModelSettings
from tests.support.image_files import dicom, nifti, picture, series


def voxels(seed):
    return np.random.default_rng(seed).integers(1000, size=(3, 6, 6), dtype=np.int16)


def table(folder, header, rows):
    for image, *_ in rows:
        if image.endswith(".png"):
            picture(folder / image)
    (folder / "labels.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return folder


def read(path, input=None, **settings):
    return read_catalogue(DataSettings(path=str(path), **settings), input=input)


def sizes(catalogue):
    return [len(parts_of(case)) for case in catalogue.images]


def checked(path, capsys, **options):
    data_check.check(DataSettings(path=str(path)), as_json=True, **options)
    return json.loads(capsys.readouterr().out)


VIEWS = [(f"{case}-{view}.png", "ab"[case % 2], f"c{case}") for view in range(2) for case in range(4)]


def test_a_case_column_gathers_rows_and_is_the_unit_where_nobody_is_named(tmp_path, capsys):
    catalogue = read(table(tmp_path, "image,label,case", VIEWS))
    assert (catalogue.input, catalogue.unit, sizes(catalogue)) == ("images", "case", [2] * 4)
    assert name_of(catalogue.images[1]) == f"{tmp_path}/1-0.png and 1-1.png"
    report = checked(tmp_path, capsys, sheet=tmp_path / "sheet.png")
    assert (report["images"], report["cases"], report["problems"]) == (8, 4, [])
    assert sizes(read(tmp_path, "image")) == [1] * 8


def test_other_columns_gather_only_when_asked(tmp_path):
    for header in ("case_id", "patient"):
        table(tmp_path, f"image,label,{header}", VIEWS)
        assert len(read(tmp_path)) == 8
        for gathered in (read(tmp_path, "images"), read(tmp_path, columns=Columns(case=header))):
            assert sizes(gathered) == [2] * 4
            assert gathered.unit == header.removesuffix("_id")


def test_a_column_that_tells_cases_from_controls_gathers_nothing(tmp_path):
    rows = [(image, label, int(label == "a")) for image, label, _ in VIEWS]
    assert read(table(tmp_path, "image,label,case", rows)).input == "image"


def test_cases_that_are_numbered_within_each_patient_stay_apart(tmp_path):
    rows = [(f"{who}/{image}", label, case, who) for image, label, case in VIEWS for who in ("x", "y")]
    catalogue = read(table(tmp_path, "image,label,case,patient", rows))
    assert (sizes(catalogue), len(set(catalogue.patients))) == ([2] * 8, 2)


@pytest.mark.parametrize(("label", "split", "aspect"), [("b", "train", "label"), ("a", "test", "split")])
def test_rows_of_a_case_must_agree(tmp_path, label, split, aspect):
    rows = [*((*row, "train") for row in VIEWS), ("z.png", label, "c0", split)]
    with pytest.raises(DataError, match=f"row 10: its {aspect} differs from that of labels.csv row 2"):
        read(table(tmp_path, "image,label,case,split", rows))


def test_folders_of_tiles_are_cases_without_their_masks(tmp_path):
    for slide in range(4):
        for name in ("1.png", "2.png", "2_mask.png"):
            picture(tmp_path / "tiles" / "ab"[slide % 2] / f"s{slide}" / name)
    named = read(table(tmp_path, "image,label", [(f"s{slide}", "ab"[slide % 2]) for slide in range(4)]))
    assert (named.input, sizes(named)) == ("images", [2] * 4)
    assert sorted(read(tmp_path / "tiles", "images").images) == sorted(named.images)
    assert len(read(tmp_path / "tiles")) == 8


@pytest.mark.parametrize("above", ["", "tiles/"])
def test_a_numbered_folder_is_not_taken_for_a_numbered_file_in_another(tmp_path, above):
    for case, tile in np.ndindex(4, 4):
        picture(tmp_path / f"{above}{case}/{tile}.png")
    assert (
        sizes(read(table(tmp_path, "image,label", [(str(case), "ab"[case % 2]) for case in range(4)])))
        == [4] * 4
    )


def test_every_layout_of_the_same_series_gives_the_same_volumes(tmp_path, capsys):
    folders = [f"ct/{'ab'[n % 2]}/scan{n}" for n in range(4)]
    files = [series(tmp_path / folder, voxels(n), PatientID=f"P{n // 2}") for n, folder in enumerate(folders)]
    slices = [(file, "ab"[n % 2]) for n in range(4) for file in files[n]]
    found = [read(tmp_path / "ct"), read(table(tmp_path, "image,label", slices), "volume")]
    assert len(read(tmp_path)) == 12
    found.append(read(table(tmp_path, "image,label", [(folder, folder[3]) for folder in folders])))
    for number, (file, label) in enumerate(slices):
        (tmp_path / "flat" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "flat" / label / str(number))
    found.append(read(tmp_path / "flat", "volume"))
    assert {(catalogue.input, catalogue.unit, len(catalogue)) for catalogue in found} == {
        ("volume", "patient", 4)
    }
    assert len({frozenset((fingerprint(r.image), r.label, r.patient) for r in c.records) for c in found}) == 1

    shutil.copy(files[1][0], tmp_path / folders[0] / "stray.dcm")
    (problem,) = checked(tmp_path / "ct", capsys)["problems"]
    assert "scan0 cannot be read: it mixes two series" in problem


def test_nifti_files_are_volumes_and_their_masks_and_damage_are_noticed(tmp_path, capsys):
    for n in range(4):
        nifti(tmp_path / "ab"[n % 2] / f"{n}.nii.gz", voxels(n))
    nifti(tmp_path / "a" / "0_seg.nii.gz", voxels(9))
    cut = tmp_path / "b" / "3.nii.gz"
    cut.write_bytes(cut.read_bytes()[:-60])
    report = checked(tmp_path, capsys, sheet=tmp_path / "sheet.png")
    assert (report["input"], report["images"], report["unit"], len(report["problems"])) == (
        "volume",
        4,
        "case",
        1,
    )
    assert "3.nii.gz cannot be read" in report["problems"][0]
    with pytest.raises(DataError, match="is a volume, and the study takes single images"):
        read(tmp_path, "image")


@pytest.mark.parametrize(("tags", "input"), [({"Modality": "MR"}, "volume"), ({"FrameTime": 33}, "images")])
def test_many_frames_are_a_volume_unless_they_are_a_clip(tmp_path, tags, input):
    files = [dicom(tmp_path / "ab"[n % 2] / f"{n}.dcm", voxels(n), **tags) for n in range(4)]
    assert (read(tmp_path).input, len(read(tmp_path))) == (input, 4)
    frames = input_for(ModelSettings(input="images", decoding=2))
    assert len(set(map(fingerprint, frames.images_of(files[0])))) == 3
    assert [len(list(frames.views(frame))) for frame in frames.images_of(files[0])] == [1] * 3
    assert len({view.tobytes() for view in frames.views(files[0])}) == 3


def test_an_image_in_two_cases_is_a_duplicate_unless_it_is_blank(tmp_path, capsys):
    table(tmp_path, "image,label,case", VIEWS)
    for name in ("0-0.png", "1-0.png"):
        Image.new("RGB", (8, 8), "white").save(tmp_path / name)
    shutil.copy(tmp_path / "2-0.png", tmp_path / "3-1.png")
    (problem,) = checked(tmp_path, capsys)["problems"]
    assert "row 5: it is a duplicate of labels.csv row 4" in problem


def test_a_case_never_holds_two_patients_dicom(tmp_path):
    for who in "xy":
        dicom(tmp_path / f"{who}.dcm", voxels(0)[0], PatientID=who)
    (found,) = input_for(ModelSettings(input="images")).inspect_all([f"{tmp_path}/"])
    assert "of two patients" in found.fault


def test_a_cases_fingerprint_changes_with_any_of_its_files_and_not_with_their_names(tmp_path):
    files = [picture(tmp_path / f"{n}.png") for n in range(3)]
    first = fingerprint(f"{tmp_path}/")
    files[0].rename(tmp_path / "9.png")
    assert fingerprint(f"{tmp_path}/") == first
    files[1].unlink()
    assert fingerprint(f"{tmp_path}/") != first


def test_unlabelled_files_in_one_folder_are_one_case(tmp_path):
    series(tmp_path / "ct", voxels(0))
    whole = [nifti(tmp_path / f"{n}.nii", voxels(n)) for n in range(2)]
    assert cases_among(find_images([tmp_path]), INPUTS["volume"]) == [*whole, f"{tmp_path}/ct/"]
    assert len(cases_among(find_images([tmp_path / "ct"]), INPUTS["image"])) == 3


def test_an_export_passes_over_the_same_strays_as_a_study(tmp_path):
    case = tmp_path / ".data" / "case"
    for name in ("1.png", "sub.png/2.png", ".ipynb_checkpoints/1-checkpoint.png", "@eaDir/1.png/THUMB.png"):
        picture(case / name)
    assert len(read_pictures(case, 8, Rules())) == len(parts_of(f"{case}/")) == 2
