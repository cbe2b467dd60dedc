"""Small image files and label tables, made on the spot."""

import zlib

import numpy as np
import pydicom
from PIL import Image


def picture(path):
    """An image file whose content differs from that of any other name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(zlib.crc32(str(path).encode()))
    Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(path)
    return path


def table(folder, text, *, images=("a.png", "b.png", "c.png"), name="table.csv", encoding="utf-8"):
    for image in images:
        picture(folder / image)
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


def item(**tags):
    """A DICOM sequence of one item."""
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return [dataset]


def empty_files(root, names):
    """Files that stand for images in tests that decode none."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def named_table(folder, header, rows):
    """A table whose rows each begin with an image's name, and an empty file for each of those."""
    empty_files(folder, [row.partition(",")[0] for row in rows])
    return table(folder, "\n".join([header, *rows]), images=())


def dicom(path, values, photometric="MONOCHROME2", bits=None, **tags):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, photometric, bits or 8 * values.itemsize)
    for keyword, value in tags.items():
        dataset.add(value) if isinstance(value, pydicom.DataElement) else setattr(dataset, keyword, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return str(path)


def series(folder, volume, *, depths=None, spacing=(1, 1), orientation=(1, 0, 0, 0, 1, 0), **tags):
    """One CT file for each slice, named in no order. Each slice lies `depths` millimetres towards the head."""
    depths = range(len(volume)) if depths is None else depths
    names = np.random.default_rng(0).permutation(len(volume))
    shared = {"Modality": "CT", "SeriesInstanceUID": pydicom.uid.generate_uid()}
    shared |= {"PixelSpacing": list(spacing), "ImageOrientationPatient": [f"{n:.6f}" for n in orientation]}
    return [
        dicom(folder / f"{name}.dcm", values, **shared | {"ImagePositionPatient": [0, 0, depth]} | tags)
        for name, values, depth in zip(names, volume, depths, strict=True)
    ]


def nifti(path, values, affine=None):
    import nibabel

    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(values, np.eye(4) if affine is None else affine), path)
    return str(path)
