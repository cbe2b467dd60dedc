"""Volumes come out upright and true to scale, however they were stored."""

import itertools
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest

import fedward
from fedward_core.decoding import Rules, views
from fedward_core.decoding.volumes import read_volume, volume_from_array
from tests.support.image_files import dicom, item, nifti, series

CUBE = np.random.default_rng(0).integers(256, size=(6, 6, 6)).astype(np.int16)
"""Head to foot, front to back, right to left."""
CUBE[0, :2, :2], CUBE[-1, :2, :2] = 0, 255
AXIAL = CUBE[::-1]
RAS = CUBE[::-1, ::-1, ::-1].T


def read(paths, limit=64, **rules):
    return read_volume([paths] if isinstance(paths, str) else paths, limit, Rules(**rules))


def test_a_series_is_ordered_by_position_whatever_its_files_are_called(tmp_path):
    files = series(tmp_path, AXIAL)
    for order in (files, files[::-1], sorted(files)):
        assert np.array_equal(read(order), CUBE)
    assert np.array_equal(fedward.read_volume(tmp_path, 64), CUBE)


def test_a_series_in_any_plane_and_direction_is_turned_upright(tmp_path):
    towards = np.array([[0, 0, -1], [0, 1, 0], [1, 0, 0]])  # The cube's axes in DICOM's.
    for axes, signs in zip(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3), strict=False
    ):
        stored = CUBE.transpose(axes)[:: signs[0], :: signs[1], :: signs[2]]
        onward, down, across = towards[list(axes)] * np.array(signs)[:, None]
        tags = {"ImageOrientationPatient": [*across.tolist(), *down.tolist()]}
        files = [
            dicom(tmp_path / f"{at}.dcm", values.copy(), ImagePositionPatient=(at * onward).tolist(), **tags)
            for at, values in enumerate(stored)
        ]
        assert np.array_equal(read(files), CUBE)


def test_nifti_is_turned_upright_from_all_48_orders_and_directions_of_axes(tmp_path):
    image = nibabel.Nifti1Image(RAS, np.eye(4))
    for axes, signs in itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    ):
        nibabel.save(image.as_reoriented(np.array([axes, signs]).T), tmp_path / "x.nii")
        assert np.array_equal(read(str(tmp_path / "x.nii")), CUBE)


def test_a_ball_stays_round_under_a_gantry_tilt_and_uneven_spacing(tmp_path):
    tilt, depths = np.radians(25), [*range(20), *np.arange(20, 50, 2.5).tolist()]
    down, rows, columns = np.array([0, np.cos(tilt), -np.sin(tilt)]), np.arange(40.0), np.arange(80) / 2
    plane = rows[:, None, None] * down + columns[:, None] * [1, 0, 0]
    ball = [np.linalg.norm(plane - [20, 18, 12 - z], axis=-1) < 12 for z in depths]
    files = series(tmp_path, np.uint16(ball), depths=depths, spacing=(1, 0.5), orientation=(1, 0, 0, *down))
    inside = np.argwhere(read(files, 48) > 127)
    radii = np.sqrt(5 * np.linalg.eigvalsh(np.cov(inside.T)))
    assert radii.max() / radii.min() < 1.06


def test_nifti_spacing_scaling_and_the_plans_window_are_respected(tmp_path):
    image = nibabel.Nifti1Image(np.full((8, 8, 2, 1), 532, np.int16), np.diag([1, 1, 2, 1]))
    image.header.set_slope_inter(2, -1024)
    nibabel.save(image, tmp_path / "x.nii.gz")
    cube = read(str(tmp_path / "x.nii.gz"), window=(0, 400))
    assert cube[:, 0, 0].tolist() == [0, 0, 153, 153, 153, 153, 0, 0]


def test_voxels_that_are_not_numbers_are_black(tmp_path):
    assert np.array_equal(
        read(nifti(tmp_path / "x.nii", np.where(RAS == 7, np.nan, RAS))), CUBE * (CUBE != 7)
    )


def test_each_slice_has_its_own_rescale_and_all_share_one_window(tmp_path):
    files = series(tmp_path, AXIAL, WindowCenter=128, WindowWidth=256)
    changed = pydicom.dcmread(files[0])
    changed.PixelData = (2 * AXIAL[0] + 100).tobytes()
    changed.update({"RescaleSlope": 0.5, "RescaleIntercept": -50, "WindowWidth": 9})
    changed.save_as(files[0])
    assert np.array_equal(read(files), CUBE)
    assert np.array_equal(read(files, window=(255, 510)), (CUBE / 2).round())


def test_frames_are_ordered_by_position_or_else_as_stored(tmp_path):
    order = [3, 0, 5, 1, 4, 2]
    groups = [item(PlanePositionSequence=item(ImagePositionPatient=[0, 0, z]))[0] for z in order]
    assert np.array_equal(
        read(dicom(tmp_path / "a.dcm", AXIAL[order], PerFrameFunctionalGroupsSequence=groups)), CUBE
    )
    assert np.array_equal(read(dicom(tmp_path / "b.dcm", AXIAL.copy(), ImagePositionPatient=[1, 2, 3])), CUBE)


def test_slices_without_positions_go_by_their_numbers(tmp_path):
    files = [dicom(tmp_path / f"{n}.dcm", AXIAL[n].copy(), InstanceNumber=n + 1) for n in (3, 0, 5, 1, 4, 2)]
    assert np.array_equal(read(files), CUBE)


def test_a_report_beside_the_slices_is_passed_over(tmp_path):
    report = pydicom.Dataset()
    report.SOPClassUID = pydicom.uid.BasicTextSRStorage
    report.save_as(tmp_path / "report.dcm", implicit_vr=True)
    assert np.array_equal(read([str(tmp_path / "report.dcm"), *series(tmp_path, AXIAL)]), CUBE)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"SeriesInstanceUID": "1.2.3"}, "mixes two series"),
        ({"PatientID": "other"}, "mixes two patients"),
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "different orientation"),
        ({"PixelSpacing": [2, 2]}, "different orientation or spacing"),
        ({"Rows": 3, "Columns": 12}, "different sizes"),
        ({"ImagePositionPatient": [0, 0, 1]}, "same position"),
        ({"ImagePositionPatient": None}, "has no position"),
        ({"PixelData": b"\0\0"}, "less than expected"),
    ],
)
def test_a_mixed_or_broken_series_is_refused_naming_the_file(tmp_path, change, cause):
    files = series(tmp_path, AXIAL)
    odd = pydicom.dcmread(files[3])
    odd.update(change)
    odd.save_as(files[3])
    with pytest.raises(ValueError, match=cause) as raised:
        read(files)
    assert Path(files[3]).name in str(raised.value)


@pytest.mark.parametrize(
    ("depths", "numbers", "missing"),
    [
        ([0, 1, 2, 4, 5, 6], None, True),
        ([0, 2, 3, 4, 5, 6], None, True),
        ([0, 4, 8, 13, 20, 27], [1, 2, 3, 5, 6, 7], True),
        ([0, 4, 8, 9, 16, 23], [1, 2, 3, 4, 5, 6], False),
        ([0, 1, 2, 4, 6, 8], None, False),
        ([0, 1, 2, 3, 4, 5], [1, 2, 3, 14, 15, 16], False),
    ],
)
def test_a_missing_slice_is_told_from_a_change_of_spacing(tmp_path, depths, numbers, missing):
    files = [
        dicom(tmp_path / f"{z}.dcm", CUBE[0], ImagePositionPatient=[0, 0, z], InstanceNumber=number)
        for z, number in zip(depths, numbers or [None] * 6, strict=True)
    ]
    if missing:
        with pytest.raises(ValueError, match="slices are missing between"):
            read(files)
    else:
        assert read(files).any()


def test_nifti_that_is_not_one_whole_grey_volume_is_refused(tmp_path):
    with pytest.raises(ValueError, match="holds 3 volumes"):
        read(nifti(tmp_path / "time.nii", np.zeros((4, 4, 4, 3), np.int16)))
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(ValueError, match="over the limit"):
        read(str(tmp_path / "huge.nii"))


def test_thin_slices_are_averaged_when_a_volume_shrinks():
    stripes = np.zeros((32, 32, 32), np.uint8)
    stripes[::4] = 200
    assert (volume_from_array(stripes, 8, Rules()) == 50).all()


def test_views_see_every_voxel_and_a_3d_network_gets_the_cube():
    cube = np.zeros((16, 16, 16), np.uint8)
    cube[2, 5, 11] = 9
    shown = list(views.views_of(cube, 16, slices=1))
    assert [int(view.max()) > 100 for view in shown] == [True, True, True, False] * 3
    assert shown[0][5, 11, 0] == views.as_colours(cube, 16)[2, 11, 1] == 255
    assert np.array_equal(views.as_voxels(cube, 16), np.moveaxis(cube, 0, 2))
    assert views.as_voxels(cube, 20).shape == (20, 20, 20)
