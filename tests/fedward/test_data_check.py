import shutil

import numpy as np
from PIL import Image

from fedward.data_check import check
from fedward_core.data.images import read_images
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


def test_every_problem_is_listed_at_once_in_row_order(tmp_path, capsys):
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
        (3, r'label "\x1b[2J"'),
        (4, "duplicate of table.csv row 2"),
        (5, "one split"),
        (7, "cannot be read"),
        *((row, "was not found") for row in range(8, 38)),
    ]
    for line, (row, cause) in zip(problems, causes, strict=True):
        assert line.startswith(f"table.csv row {row}: ")
        assert cause in line
    assert "of the same patient: table.csv row 6" in output
    assert "Checked 36 images: 35 problems." in output
    assert Image.open(tmp_path / "sheet.jpg").format == "JPEG"
