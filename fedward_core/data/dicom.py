"""Single-frame DICOM, shown as a viewer would show it. pydicom is imported only when there is some."""

from pathlib import Path

import numpy as np
from PIL import Image

from fedward_core.data.pixels import refuse_oversize, stretch

SUFFIXES = (".dcm", ".dicom")


def has_dicom_mark(path: str) -> bool:
    """Scanners often write files with no extension, or with a UID for a name."""
    try:
        with Path(path).open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False


def patient_of(path: str) -> str:
    import pydicom

    header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["PatientID"], force=True)
    return str(header.get("PatientID") or "").strip()


def decode(path: str) -> Image.Image:
    import pydicom
    from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut

    dataset = pydicom.dcmread(path, defer_size="1 MB", force=True)
    if "Rows" not in dataset:
        raise ValueError("it holds no DICOM image")
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise ValueError(f"it has {frames} frames, and fedward reads single frames")
    refuse_oversize(dataset.Columns, dataset.Rows)
    values = dataset.pixel_array
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(values, dataset)[..., :3]
        return Image.fromarray(stretch(colours, 0, 255 if colours.max() < 256 else 65535))
    if values.ndim == 3:
        return Image.fromarray(stretch(values, 0, 2**dataset.BitsStored - 1))

    values = apply_modality_lut(values, dataset)
    if dataset.get("VOILUTSequence"):
        black, white = 0.0, 2.0 ** dataset.VOILUTSequence[0].LUTDescriptor[2] - 1
        values = apply_voi_lut(values.round().astype("int32"), dataset)
    elif dataset.get("WindowCenter") is not None and dataset.get("WindowWidth"):
        # The window's output range depends on several tags; its response to extreme inputs reveals it.
        with np.errstate(over="ignore"):
            black, white = apply_voi_lut(np.array([-1e12, 1e12]), dataset)
            values = apply_voi_lut(values, dataset)
    elif values.dtype == "uint8":
        black, white = 0, 2**dataset.BitsStored - 1
    else:
        black, white = float(values.min()), float(values.max())
    grey = stretch(values, black, white)
    return Image.fromarray(255 - grey if dataset.PhotometricInterpretation == "MONOCHROME1" else grey)
