"""DICOM's grey-scale pipeline, its encodings and its compressions."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

import fedward
from fedward_core.data.images import is_image, read_image
from fedward_core.decoding import Rules
from fedward_core.errors import DataError
from fedward_core.inputs import input_for
from fedward_core.settings import ModelSettings
from tests.support.image_files import dicom, item

LEVELS = np.arange(256, dtype=np.uint8).reshape(16, 16)
TWELVE_BITS = np.rint(LEVELS * (4095 / 255)).astype(np.uint16)
HOUNSFIELD = {"RescaleSlope": 1, "RescaleIntercept": -1024}
SOFT_TISSUE = ((TWELVE_BITS - 1024.0 + 160) / 399 * 255).clip(0, 255)


@pytest.fixture
def shown(tmp_path):
    def show(values, *more, window=None, **tags):
        path = dicom(tmp_path / "x.dcm", values, *more, **tags)
        return fedward.read_image(path, 16, window=window)[..., 0].astype(float)

    return show


def near(expected, levels=1):
    return pytest.approx(np.asarray(expected, float), abs=levels)


def lookup(entries, first, bits, kind="<u2"):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [len(entries) % 2**16, first, bits])
    table.add_new("LUTData", "OW", np.asarray(entries).astype(kind).tobytes())
    return [table]


@pytest.mark.parametrize(
    "empty",
    [
        "RescaleSlope",
        "RescaleIntercept",
        "WindowCenter",
        "VOILUTFunction",
        "VOILUTSequence",
        "NumberOfFrames",
    ],
)
def test_an_empty_tag_counts_as_absent(shown, empty):
    tags = {"RescaleSlope": 1, "RescaleIntercept": 0, "WindowCenter": 2048, "WindowWidth": 4096}
    assert shown(TWELVE_BITS, **tags | {empty: None}) == near(LEVELS)


def test_an_intercept_applies_without_a_slope(shown):
    assert shown(TWELVE_BITS, RescaleIntercept=-1024, WindowCenter=40, WindowWidth=400) == near(SOFT_TISSUE)


@pytest.mark.parametrize("place", ["SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"])
def test_functional_groups_outrank_the_files_own_tags(shown, place):
    groups = item(
        FrameVOILUTSequence=item(WindowCenter=40, WindowWidth=400),
        PixelValueTransformationSequence=item(**HOUNSFIELD),
    )
    assert shown(TWELVE_BITS, WindowCenter=0, WindowWidth=9, **{place: groups}) == near(SOFT_TISSUE)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_window_functions_match_pydicom(shown, function):
    tags = {"WindowCenter": 100, "WindowWidth": 21, "VOILUTFunction": function}
    (header,) = item(PhotometricInterpretation="MONOCHROME2", BitsStored=8, PixelRepresentation=0, **tags)
    assert shown(LEVELS, **tags) == near(pydicom.pixels.apply_windowing(LEVELS, header), 0.51)


@pytest.mark.parametrize(
    ("entries", "bits", "kind"),
    [
        (np.arange(4096) // 16, 8, "<u2"),
        (np.arange(4096) // 16, 8, "u1"),
        (np.arange(4096), 16, "<u2"),
        (np.arange(4096) * 16, 12, "<u2"),
        (np.minimum(np.arange(2**16), 4095), 12, "<u2"),
    ],
    ids=["8 bits in words", "8 bits packed", "12 bits called 16", "16 bits called 12", "65536 entries"],
)
def test_every_form_of_voi_table_gives_the_same_greys(shown, entries, bits, kind):
    assert shown(TWELVE_BITS, VOILUTSequence=lookup(entries, 0, bits, kind)) == near(LEVELS)


def test_a_table_may_start_below_zero(shown):
    table = lookup(np.arange(4096), 2**16 - 1024, 12)
    assert shown(TWELVE_BITS, VOILUTSequence=table, **HOUNSFIELD) == near(LEVELS)


def test_modality_and_presentation_tables_are_applied(shown):
    assert shown(TWELVE_BITS, ModalityLUTSequence=lookup(np.arange(4096)[::-1], 0, 16)) == near(255 - LEVELS)
    curve = lookup(np.linspace(0, 1, 256) ** 2 * 4095, 0, 12)
    assert shown(LEVELS, PresentationLUTSequence=curve) == near(255 * (LEVELS / 255) ** 2)


@pytest.mark.parametrize(
    ("photometric", "shape", "inverted", "doubted"),
    [
        ("MONOCHROME2", "IDENTITY", False, False),
        ("MONOCHROME1", "INVERSE", True, False),
        ("MONOCHROME2", "INVERSE", True, True),
        ("MONOCHROME1", "IDENTITY", True, True),
    ],
)
def test_either_polarity_tag_inverts_once(shown, tmp_path, photometric, shape, inverted, doubted):
    assert shown(LEVELS, photometric, PresentationLUTShape=shape) == near(
        255 - LEVELS if inverted else LEVELS
    )
    note = input_for(ModelSettings(decoding=2)).inspect(str(tmp_path / "x.dcm")).note
    assert ("polarity" in note) == doubted


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    "padding", [[("SS", -2000)], [("US", 2**16 - 2000)], [("SS", -2001), ("SS", -1500)]], ids=str
)
def test_padding_is_black_and_takes_no_grey_levels(shown, photometric, padding):
    values, expected = TWELVE_BITS.astype(np.int16), LEVELS if photometric[-1] == "2" else 255 - LEVELS
    values[4:8] = -2000
    keywords = ("PixelPaddingValue", "PixelPaddingRangeLimit")
    tags = {name: pydicom.DataElement(name, *value) for name, value in zip(keywords, padding, strict=False)}
    assert shown(values, photometric, **tags) == near(np.where(values < 0, 0, expected))


def test_a_hot_pixel_does_not_darken_an_image_without_a_window(shown):
    hot = TWELVE_BITS.copy()
    hot[8, 8] = 60000
    assert np.median(abs(shown(hot) - LEVELS)) <= 1


def test_the_plans_window_replaces_the_files_but_leaves_screen_captures_alone(shown):
    own = {"WindowCenter": -600, "WindowWidth": 1500}
    assert shown(TWELVE_BITS, window=(40, 400), **HOUNSFIELD, **own) == near(SOFT_TISSUE)
    assert shown(LEVELS, window=(40, 400)) == near(LEVELS, 0)


@pytest.mark.parametrize(("implicit", "little_endian"), [(True, True), (False, True), (False, False)])
def test_a_bare_data_set_without_an_extension_is_found_and_read(tmp_path, implicit, little_endian):
    dataset = pydicom.dcmread(dicom(tmp_path / "x.dcm", TWELVE_BITS))
    del dataset.file_meta
    dataset.preamble, dataset.PixelData = (
        None,
        TWELVE_BITS.astype("<u2" if little_endian else ">u2").tobytes(),
    )
    encoding = {"implicit_vr": implicit, "little_endian": little_endian, "force_encoding": True}
    pydicom.dcmwrite(tmp_path / "IM1", dataset, **encoding)
    assert is_image(str(tmp_path / "IM1"))
    assert fedward.read_image(tmp_path / "IM1", 16)[..., 0] == near(LEVELS)


def lossless_jpeg(values, predictor=1):
    colours = {"colorspace": "RGB", "outcolorspace": "RGB"} if values.ndim == 3 else {}
    bits = 8 * values.itemsize
    return imagecodecs.jpeg8_encode(values, lossless=True, predictor=predictor, bitspersample=bits, **colours)


ENCODERS = {
    uid.JPEGLosslessSV1: lossless_jpeg,
    uid.JPEGLossless: lambda values: lossless_jpeg(values, predictor=6),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda values: imagecodecs.jpeg2k_encode(values, codecformat="J2K", mct=False),
    uid.HTJ2KLossless: lambda values: imagecodecs.htj2k_encode(values, rgb=False, reversible=True),
}


def compressed(path, syntax, *, kept=1.0):
    dataset = pydicom.dcmread(path)
    values = dataset.pixel_array
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    elif syntax in ENCODERS:
        content = bytes(ENCODERS[syntax](values.view(f"u{values.itemsize}")))
        dataset.PixelData = encapsulate([content[: int(kept * len(content))]])
        dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path)
    return path


@pytest.mark.parametrize(
    "syntax",
    [*ENCODERS, uid.RLELossless, uid.DeflatedExplicitVRLittleEndian],
    ids=lambda syntax: syntax.keyword,
)
def test_lossless_compression_changes_no_pixel(tmp_path, syntax):
    colours = np.dstack([LEVELS, LEVELS.T, 255 - LEVELS])
    signed = TWELVE_BITS.astype(np.int16) - 1024
    for values in (LEVELS, TWELVE_BITS, signed, colours):
        path = dicom(tmp_path / "x.dcm", values, "RGB" if values.ndim == 3 else "MONOCHROME2")
        plain = fedward.read_image(path, 16)
        assert (fedward.read_image(compressed(path, syntax), 16) == plain).all()


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_compressed_data_that_is_cut_short_is_refused(tmp_path, syntax):
    noise = np.random.default_rng(0).integers(4096, size=(32, 32), dtype=np.uint16)
    with pytest.raises(DataError, match=r"x\.dcm cannot be read"):
        fedward.read_image(compressed(dicom(tmp_path / "x.dcm", noise), syntax, kept=0.7), 16)


def test_a_model_of_the_first_release_gets_the_pixels_it_was_trained_on(tmp_path):
    path = dicom(tmp_path / "x.dcm", LEVELS, PresentationLUTShape="INVERSE")
    assert (read_image(path, 16, Rules(version=1))[..., 0] == LEVELS).all()
    assert (input_for(ModelSettings()).pixels(path) == read_image(path, 28, Rules(version=1))).all()
