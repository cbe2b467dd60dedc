import json
import shutil

import numpy as np
import pytest
from PIL import Image

from fedward.cli import build_parser
from fedward.commands.studies import check_data
from fedward.data_check import check
from fedward_core.data.images import read_images
from fedward_core.errors import DataError
from fedward_core.settings import DataSettings
from tests.support.image_files import table

HEADER = "image,label,patient,site,split\n"


def test_sound_data_passes_with_counts_and_a_sheet(tmp_path, capsys):
    path = table(
        tmp_path, HEADER + "a.png,[bold]x,1,north,train\nb.png,y,2,north,val\nc.png,y,3,south,test\n"
    )
    assert check(DataSettings(path=str(path)), sheet=tmp_path / "sheet.png") == 0
    lines = [
        line.replace("│", " ").replace("|", " ").split() for line in capsys.readouterr().out.splitlines()
    ]
    assert ["[bold]x", "1", "0", "0", "1"] in lines
    assert ["north", "1", "1", "2"] in lines
    tile = np.asarray(Image.open(tmp_path / "sheet.png"))[20:116, 1:97]
    assert (tile == read_images([str(tmp_path / "a.png")], 96)[0]).all()
    assert (tmp_path / "sheet.png").stat().st_mode & 0o077 == 0


def test_only_an_earlier_sheet_is_overwritten(tmp_path):
    path = table(tmp_path, HEADER + "a.png,x,1,,train\nb.png,y,2,,val\n")
    for _ in range(2):
        assert check(DataSettings(path=str(path)), sheet=tmp_path / "sheet.png") == 0
    for taken in (path, tmp_path / "a.png", tmp_path):
        with pytest.raises(DataError, match="not an earlier contact sheet"):
            check(DataSettings(path=str(path)), sheet=taken)


def test_every_problem_is_listed_at_once_by_kind(tmp_path, capsys):
    rows = [
        "a.png,x,1,,train",
        "b.png,\x1b[2J,2,,",
        "copy.png,x,3,,",
        "c.png,y,1,,test",
        "twin.png,x,1,,train",
    ]
    rows += ["d.png,y,4,,", *(f"{n}.png,x,,," for n in range(30))]
    path = table(tmp_path, HEADER + "\n".join(rows))
    for name in ("copy.png", "twin.png"):
        shutil.copy(tmp_path / "a.png", tmp_path / name)
    for name in ("b.png", "d.png"):
        (tmp_path / name).write_bytes((tmp_path / "a.png").read_bytes()[:90])

    assert check(DataSettings(path=str(path)), classes=["x", "y"], sheet=tmp_path / "sheet.jpg") == 1
    output = capsys.readouterr().out
    problems = [line for line in output.splitlines() if line.startswith("table.csv row")]
    causes = [
        (3, "cannot be read"),
        (7, "cannot be read"),
        (3, r'label "\x1b[2J"'),
        (4, "duplicate of table.csv row 2"),
        (5, "one split"),
        *((row, "was not found") for row in range(8, 18)),
    ]
    assert len(problems) == len(causes)
    for row, cause in causes:
        assert any(line.startswith(f"table.csv row {row}: ") and cause in line for line in problems)
    assert "and 20 more of this kind (image not found)" in output
    assert "of the same patient: table.csv row 6" in output
    assert "Checked 36 images: 35 problems." in output
    assert Image.open(tmp_path / "sheet.jpg").format == "JPEG"

    assert check(DataSettings(path=str(path)), classes=["x", "y"], as_json=True) == 1
    assert len(json.loads(capsys.readouterr().out)["problems"]) == 35


def test_json_is_the_only_output_even_for_data_that_cannot_be_listed(tmp_path, capsys, monkeypatch):
    def run(path):
        return check_data(build_parser().parse_args(["data", "check", path, "--json"]))

    monkeypatch.chdir(tmp_path)
    table(tmp_path, "image,label,lesion_id,hospital\na.png,x,1,north\nb.png,y,1,north\nc.png,y,2,south\n")
    assert run("table.csv") == 0
    report = json.loads(capsys.readouterr().out)
    expected = {"images": 3, "patients": 2, "unit": "lesion", "task": "multiclass", "problems": []}
    assert report.items() >= (expected | {"classes": ["x", "y"], "sites": ["north", "south"]}).items()
    assert any("per lesion" in note for note in report["notes"])

    assert run("gone.csv") == 1
    assert "not a file or a folder" in json.loads(capsys.readouterr().out)["problems"][0]


def test_copies_inside_an_archive_and_blank_images_are_noted(tmp_path, capsys):
    np.savez(tmp_path / "set.npz", train_images=np.zeros((2, 8, 8), np.uint8), train_labels=[0, 1])
    assert check(DataSettings(path=str(tmp_path / "set.npz"))) == 0
    output = capsys.readouterr().out
    assert "nearly blank: set.npz train_images[0]" in output
    assert "counts as one of its own: set.npz train_images[1]" in output
