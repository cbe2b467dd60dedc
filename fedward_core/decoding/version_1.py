"""The grey levels of fedward 0.1, faults included. A model that it trained is given the pixels that it knows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .levels import Values, stretch


def from_array(values: Values) -> Image.Image:
    """White is the first usual range that covers every pixel."""
    if values.dtype != np.uint8:
        low, high = float(values.min()), float(values.max())
        whites = (1, 255, 4095, 65535) if values.dtype.kind in "fb" else (255, 4095, 65535)
        white = next((white for white in whites if low >= 0 and high <= white), None)
        values = stretch(values, 0, white) if white else stretch(values, low, high)
    return Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values)


def dicom_grey(stored: Values, dataset: Any) -> NDArray[np.uint8]:
    """pydicom's transforms, without padding, functional groups or the presentation shape."""
    from pydicom.pixels import apply_modality_lut, apply_voi_lut

    values = apply_modality_lut(stored, dataset)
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
    return 255 - grey if dataset.PhotometricInterpretation == "MONOCHROME1" else grey
