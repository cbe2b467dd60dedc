"""Deep PNG, TIFF and arrays, and files whose name does not say what they are."""

import shutil
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import fedward
from fedward_core import decoding
from fedward_core.data.images import is_image, read_image
from fedward_core.decoding import Rules, decode_array
from fedward_core.errors import DataError, PlanError
from fedward_core.inputs import input_for
from fedward_core.settings import ModelSettings
from fl_app.config import STUDIES, settings_from
from tests.support.image_files import dicom, picture

LEVELS = np.arange(256, dtype=np.uint8).reshape(16, 16)
COLOURS = np.dstack([LEVELS, LEVELS.T, 255 - LEVELS])


def error(path, expected, **options):
    return abs(fedward.read_image(path, 16, **options) - np.atleast_3d(expected).astype(int)).max()


def brightness(values):
    return np.asarray(decode_array(values, Rules()).image).mean()


@pytest.mark.parametrize("kind", [np.uint16, np.int32, np.float32])
def test_no_small_change_of_gain_or_offset_makes_an_image_jump_in_brightness(kind):
    shape = np.linspace(0, 1, 1024).reshape(32, 32)
    tops = np.geomspace(0.5 if kind == np.float32 else 200, 65535, 600)  # Steps of at most 2%.
    means = np.array([brightness((shape * top).astype(kind)) for top in tops])
    assert abs(np.diff(np.log(means))).max() < 0.05
    assert means.min() > 0.22 * means.max()
    if kind != np.uint16:
        shifted = [brightness((shape * 1500 - offset).astype(kind)) for offset in range(100)]
        assert abs(np.diff(np.log(shifted))).max() < 0.05


@pytest.mark.parametrize("hot", [4096, 5500, 65535])
def test_one_hot_pixel_changes_no_other(tmp_path, hot):
    values = np.rint(LEVELS * (4095 / 255)).astype(np.uint16)
    values[0, 0] = hot
    Image.fromarray(values).save(tmp_path / "x.png")
    assert error(tmp_path / "x.png", np.where(LEVELS == 0, 255, LEVELS)) == 0


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("kind", "top"), [("u1", 255), ("u2", 4095), ("u2", 65535), ("f4", 1), ("f8", 1)])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite", "rgb"])
def test_a_tiff_of_any_depth_and_polarity_shows_the_same(tmp_path, order, kind, top, photometric):
    shown = COLOURS if photometric == "rgb" else LEVELS
    values = ((255 - shown if photometric == "miniswhite" else shown) * (top / 255) + 1e-6).astype(kind)
    tifffile.imwrite(tmp_path / "x.tif", values, byteorder=order, photometric=photometric, compression="lzw")
    assert error(tmp_path / "x.tif", shown) <= 1


def test_a_deep_tiff_is_turned_upright_whichever_way_its_planes_lie(tmp_path):
    planes = np.moveaxis(COLOURS[::-1, ::-1] * np.uint16(257), -1, 0)
    options = {"photometric": "rgb", "planarconfig": "separate", "extratags": [(274, "H", 1, 3)]}
    tifffile.imwrite(tmp_path / "x.tif", planes, **options)
    assert error(tmp_path / "x.tif", COLOURS) == 0


@pytest.mark.parametrize("factor", [16, 257])
@pytest.mark.parametrize("shown", [COLOURS, LEVELS], ids=["colour", "grey"])
def test_a_deep_png_keeps_its_low_bits_and_its_transparency(tmp_path, factor, shown):
    opacity = np.where(LEVELS < 16, 0, 65535).astype(np.uint16)
    (tmp_path / "x.png").write_bytes(imagecodecs.png_encode(np.dstack([shown * np.uint16(factor), opacity])))
    assert error(tmp_path / "x.png", np.where(np.atleast_3d(opacity), np.atleast_3d(shown), 255)) <= 1


def test_the_plans_window_applies_to_deep_grey_pictures_only(tmp_path):
    Image.fromarray(LEVELS + np.uint16(32768)).save(tmp_path / "deep.png")
    Image.fromarray(LEVELS).save(tmp_path / "plain.png")
    for name in ("deep.png", "plain.png"):
        assert error(tmp_path / name, LEVELS, window=(32768 + 127.5, 255)) == 0
    with pytest.raises(PlanError, match=r"window\.1 is 0"):
        fedward.read_image(tmp_path / "deep.png", 16, window=(40, 0))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "webp", "dcm"])
def test_a_file_is_read_by_its_content_whatever_it_is_called(tmp_path, suffix):
    original = dicom(tmp_path / "x.dcm", LEVELS) if suffix == "dcm" else picture(tmp_path / f"x.{suffix}")
    for name in ("7", "1.2.840.17", "wrong.png", "wrong.dcm"):
        assert is_image(str(shutil.copy(original, tmp_path / name)))
        assert error(tmp_path / name, fedward.read_image(original, 16)) == 0


def test_other_files_are_not_images(tmp_path):
    (tmp_path / "BMI").write_text("BMI of each patient\n")
    (tmp_path / "empty").touch()
    shutil.copy(picture(tmp_path / "x.tif"), tmp_path / "raw.nef")
    assert not any(is_image(str(tmp_path / name)) for name in ("BMI", "empty", "raw.nef"))


def test_slides_animations_and_channel_stacks_are_refused_by_name(tmp_path):
    shutil.copy(picture(tmp_path / "x.tif"), tmp_path / "slide.svs")
    Image.fromarray(LEVELS).save(
        tmp_path / "film.png", save_all=True, append_images=[Image.fromarray(LEVELS.T)]
    )
    channels = np.zeros((16, 16, 5), np.uint16)
    tifffile.imwrite(tmp_path / "five.tif", channels, photometric="minisblack", planarconfig="contig")
    for name, cause in [("slide.svs", "whole-slide"), ("film.png", "stack"), ("five.tif", "channels")]:
        with pytest.raises(DataError, match=cause):
            fedward.read_image(tmp_path / name, 16)


def test_inspection_flags_blank_images_and_reports_damaged_ones(tmp_path):
    marked = np.random.default_rng(0).integers(8, size=(64, 64), dtype=np.uint8)
    marked[:3, :3] = 255
    Image.fromarray(marked).save(tmp_path / "blank.png")
    Image.fromarray(COLOURS).resize((300, 300)).save(tmp_path / "fine.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "fine.jpg").read_bytes()[:-200])
    paths = [str(tmp_path / name) for name in ("blank.png", "fine.jpg", "cut.jpg")]
    blank, fine, cut = input_for(ModelSettings(decoding=2)).inspect_all(paths)
    assert (blank.note, blank.fault, fine.note, fine.fault, cut.digest) == ("is nearly blank", "", "", "", "")
    assert "cut.jpg cannot be read: image file is truncated" in cut.fault


def test_a_model_of_the_first_release_keeps_its_grey_levels(tmp_path):
    Image.fromarray(LEVELS * np.uint16(17)).save(tmp_path / "x.png")
    assert read_image(str(tmp_path / "x.png"), 16, Rules(version=1)).max() == 17


@pytest.mark.parametrize("study", STUDIES)
def test_every_study_decodes_by_the_newest_rules_and_keeps_images_upright(study):
    settings = settings_from([f"study={study}"])
    for model in (settings.model, *settings.ensemble.models):
        assert (model.decoding, model.upright) == (Rules().version, True)


def test_the_decoding_package_works_as_a_copy_without_fedward(tmp_path):
    shutil.copytree(Path(decoding.__file__).parent, tmp_path / "decoding")
    Image.fromarray(LEVELS).save(tmp_path / "x.png")
    code = "import sys, decoding as d; print(d.read_picture('x.png', 16, d.Rules()).sum())"
    code += "; print('fedward_core' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.split() == [str(3 * LEVELS.sum()), "False"]
