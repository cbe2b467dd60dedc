import shutil
import struct
import subprocess
import sys
import zlib

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from fedward_core.data import archives, images
from fedward_core.data.generated import generate
from fedward_core.data.images import fingerprint, read_images
from fedward_core.errors import DataError
from tests.support.image_files import dicom, picture

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)
COLOURS = np.stack([RAMP, RAMP.T, 255 - RAMP], axis=-1)


def read(path, size=16):
    return read_images([str(path)], size)[0].astype(int)


def grey(path):
    pixels = read(path)
    assert (pixels == pixels[..., :1]).all()
    return pixels[..., 0]


@pytest.mark.parametrize(
    ("mode", "suffix", "tolerance"),
    [
        ("RGB", "png", 0),
        ("RGB", "tif", 0),
        ("RGB", "bmp", 0),
        ("RGBA", "png", 0),
        ("CMYK", "tif", 0),
        ("CMYK", "jpg", 6),
        ("RGB", "jpg", 6),
        ("P", "png", 0),
    ],
)
def test_every_colour_mode_gives_the_same_colours(tmp_path, mode, suffix, tolerance):
    source = Image.fromarray(COLOURS)
    converted = source.quantize(256) if mode == "P" else source.convert(mode)
    converted.save(
        tmp_path / f"x.{suffix}", **({"quality": 100, "subsampling": 0} if suffix == "jpg" else {})
    )
    assert abs(read(tmp_path / f"x.{suffix}") - COLOURS).max() <= tolerance


@pytest.mark.parametrize(
    ("values", "suffix"),
    [
        (RAMP, "png"),
        (RAMP.astype(np.uint16) * 257, "png"),
        (RAMP.astype(np.uint16) * 257, "tif"),
        ((RAMP.astype(np.uint16) * 257).astype(">u2"), "tif"),
        (RAMP.astype(np.uint16) * 16, "png"),
        (RAMP.astype(np.float32) / 255, "tif"),
        (RAMP.astype(np.int32) * 10 - 1000, "tif"),
    ],
)
def test_every_depth_gives_the_same_greys(tmp_path, values, suffix):
    Image.fromarray(values).save(tmp_path / f"x.{suffix}")
    assert abs(grey(tmp_path / f"x.{suffix}") - RAMP).max() <= 1


def test_a_dim_16_bit_image_stays_dim(tmp_path):
    Image.fromarray((RAMP // 4).astype(np.uint16) * 257).save(tmp_path / "x.png")
    assert (grey(tmp_path / "x.png") == RAMP // 4).all()


def test_transparency_becomes_white(tmp_path):
    Image.new("RGBA", (16, 16), (200, 0, 0, 0)).save(tmp_path / "x.png")
    assert (read(tmp_path / "x.png") == 255).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, suffix, orientation):
    stored = Image.fromarray(COLOURS).resize((24, 16))
    stored.getexif()[274] = orientation
    stored.save(tmp_path / f"x.{suffix}", exif=stored.getexif())
    upright = ImageOps.exif_transpose(stored).resize((16, 16), Image.Resampling.BILINEAR)
    assert abs(read(tmp_path / f"x.{suffix}") - np.asarray(upright)).mean() < 6


def test_reduced_jpeg_decoding_changes_little(tmp_path):
    Image.fromarray(generate(1, 0).images[0]).resize((601, 451)).save(tmp_path / "x.jpg", quality=90)
    full = Image.open(tmp_path / "x.jpg").resize((28, 28), Image.Resampling.BILINEAR)
    assert abs(read(tmp_path / "x.jpg", 28) - np.asarray(full)).mean() < 1


@pytest.mark.parametrize("threads", ["1", "3"])
def test_mixed_sizes_keep_their_order(tmp_path, monkeypatch, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    for index in range(30):
        Image.new("L", (5 + index, 50 - index), index).save(tmp_path / f"{index}.png")
    batch = read_images([str(tmp_path / f"{index}.png") for index in range(30)], 20)
    assert (batch.shape, batch.dtype) == ((30, 20, 20, 3), np.uint8)
    assert (batch == np.arange(30)[:, None, None, None]).all()


def test_dicom_is_rescaled_then_windowed(tmp_path):
    tags = {"RescaleSlope": 2, "RescaleIntercept": -1024, "WindowCenter": [40, 700], "WindowWidth": [129, 9]}
    stored = RAMP.astype(np.int16) + 400
    hounsfield = stored * 2.0 - 1024
    expected = (((hounsfield - 39.5) / 128 + 0.5) * 255).clip(0, 255)
    assert abs(grey(dicom(tmp_path / "x.dcm", stored, **tags)) - expected).max() <= 1


def test_dicom_window_keeps_brightness_when_pixels_fill_part_of_it(tmp_path):
    path = dicom(tmp_path / "x.dcm", RAMP.astype(np.uint16), WindowCenter=512, WindowWidth=1024)
    assert abs(grey(path) - RAMP / 4).max() <= 1


def test_dicom_voi_table_is_applied(tmp_path):
    lookup = pydicom.Dataset()
    lookup.add_new("LUTDescriptor", "US", [256, 0, 12])
    lookup.add_new("LUTData", "US", [8 * value for value in range(256)])
    path = dicom(tmp_path / "x.dcm", RAMP.astype(np.uint16), VOILUTSequence=[lookup])
    assert abs(grey(path) - RAMP / 2).max() <= 1


def test_monochrome1_is_inverted_even_without_an_extension(tmp_path):
    path = dicom(tmp_path / "IM0001", RAMP.astype(np.uint16) * 16, "MONOCHROME1", bits=12)
    assert (grey(path) == 255 - RAMP).all()


def test_colour_dicom_keeps_its_colours(tmp_path):
    assert (read(dicom(tmp_path / "x.dcm", COLOURS, "RGB")) == COLOURS).all()


def test_palette_dicom_is_looked_up(tmp_path):
    tags = {}
    for colour, levels in [("Red", RAMP), ("Green", RAMP.T), ("Blue", 255 - RAMP)]:
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{colour}PaletteColorLookupTableData"] = (levels.astype("<u2") * 257).tobytes()
    assert (read(dicom(tmp_path / "x.dcm", RAMP, "PALETTE COLOR", **tags)) == COLOURS).all()


def test_stacks_are_refused(tmp_path):
    page = Image.fromarray(RAMP)
    page.save(tmp_path / "stack.tif", append_images=[page])
    page.save(tmp_path / "thumbnail.tif", append_images=[page.resize((4, 4))])
    assert (grey(tmp_path / "thumbnail.tif") == RAMP).all()
    with pytest.raises(DataError, match="stack of pages"):
        read(tmp_path / "stack.tif")
    with pytest.raises(DataError, match="2 frames"):
        read(dicom(tmp_path / "x.dcm", np.stack([RAMP, RAMP])))


def test_oversize_images_are_refused_from_their_header(tmp_path):
    content = bytearray(picture(tmp_path / "x.png").read_bytes())
    content[16:24] = struct.pack(">II", 9000, 9000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "x.png").write_bytes(content)
    for path in (tmp_path / "x.png", dicom(tmp_path / "x.dcm", RAMP, Rows=9000, Columns=9000)):
        with pytest.raises(DataError, match="9000 x 9000 is over the limit of 80,000,000 pixels"):
            read(path)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=60, derandomize=True, deadline=None)
@given(suffix=st.sampled_from(["jpg", "png", "tif", "dcm"]), kept=st.floats(0, 0.8))
def test_a_truncated_file_is_an_error_that_names_it(tmp_path_factory, suffix, kept):
    path = tmp_path_factory.getbasetemp() / f"truncated.{suffix}"
    dicom(path, RAMP) if suffix == "dcm" else picture(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(DataError, match=f"truncated.{suffix} cannot be read"):
        read(path)


def test_fingerprint_follows_content_not_name(tmp_path):
    first, other = picture(tmp_path / "a.png"), picture(tmp_path / "b.png")
    copy = shutil.copy(first, tmp_path / "c.png")
    assert fingerprint(str(first)) == fingerprint(str(copy)) != fingerprint(str(other))
    np.savez(tmp_path / "x.npz", images=np.stack([RAMP, RAMP.T, RAMP]))
    prints = [fingerprint(archives.reference(tmp_path / "x.npz", "images", index)) for index in range(3)]
    assert prints[0] == prints[2] != prints[1]


def test_a_large_archive_is_unpacked_once_privately_and_mapped(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(archives, "MAX_BYTES_IN_MEMORY", 100)
    np.savez_compressed(tmp_path / "x.npz", images=np.stack([RAMP, RAMP.T]))
    image = archives.reference(tmp_path / "x.npz", "images", 1)
    assert (grey(image) == RAMP.T).all()
    assert isinstance(archives.archived_pixels(image), np.memmap)
    (unpacked,) = (tmp_path / "fedward" / "arrays").iterdir()
    assert unpacked.stat().st_mode & 0o077 == unpacked.parent.stat().st_mode & 0o077 == 0

    inode = unpacked.stat().st_ino
    archives._array.cache_clear()
    assert (grey(image) == RAMP.T).all()
    assert unpacked.stat().st_ino == inode

    np.savez_compressed(tmp_path / "x.npz", images=np.stack([RAMP, 255 - RAMP, RAMP]))
    assert (grey(image) == 255 - RAMP).all()
    assert len(list(unpacked.parent.iterdir())) == 1


def test_an_error_in_a_thread_reaches_the_caller(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with pytest.raises(DataError, match=r"gone\.png cannot be read"):
        images.read_images([str(picture(tmp_path / "a.png"))] * 20 + [str(tmp_path / "gone.png")], 8)


def test_reading_data_loads_nothing_heavy():
    code = (
        "import sys, fedward.data_check, fedward_core.scores.exact, sim.partition;"
        "fedward_core.data.medmnist._registry();"
        "print({'torch', 'pydicom', 'openpyxl', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
