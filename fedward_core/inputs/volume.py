"""A case is one volume: a NIfTI file, a DICOM series, a DICOM file of many slices, or a 3D array."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedward_core.data.archives import archived_pixels
from fedward_core.data.images import dicom_header, fingerprint, unreadable
from fedward_core.data.listing import Entry
from fedward_core.data.references import parts_of
from fedward_core.decoding import views
from fedward_core.decoding.dicom import frame_count, is_grey
from fedward_core.decoding.formats import NIFTI_SUFFIXES
from fedward_core.decoding.volumes import read_volume, volume_from_array
from fedward_core.inputs.base import Input, Inspection, Pixels
from fedward_core.inputs.image import BLANK_LEVELS, NEARLY_BLANK

_FILMED = ("US", "XA", "RF", "ES", "IVUS")
"""In these modalities, frames follow each other in time."""


class Volume(Input):
    """The volume is resampled to an upright cube. A frozen backbone is shown projections and slices of that."""

    noun = "volume"
    threads = 2

    @property
    def channels(self) -> int:
        return self.settings.image_size if self.settings.is_3d else 3

    def pixels(self, case: str) -> Pixels:
        arrange = views.as_voxels if self.settings.is_3d else views.as_colours
        return arrange(self.cube(case), self.settings.image_size)

    def views(self, case: str) -> Iterator[Pixels]:
        yield from views.views_of(self.cube(case), self.settings.image_size, self.settings.slices)

    def cube(self, case: str) -> Pixels:
        """Head to foot, front to back and right to left, at no more than `image_size` a side."""
        try:
            values = archived_pixels(case)
            if values is not None:
                return volume_from_array(values, self.settings.image_size, self.rules)
            return read_volume(parts_of(case), self.settings.image_size, self.rules)
        except Exception as error:  # Decoders raise almost anything on damaged bytes.
            raise unreadable(case, error) from None

    def inspect(self, case: str) -> Inspection:
        blank = np.ptp(self.cube(case)) <= BLANK_LEVELS
        return Inspection(fingerprint(case), note=NEARLY_BLANK if blank else "")

    def preview(self, case: str) -> Pixels:
        return views.overview(self.cube(case), self.settings.image_size)

    @classmethod
    def recognises(cls, files: Sequence[str], *, stated: bool) -> bool:
        if (values := archived_pixels(files[0])) is not None:
            return values.ndim == 3 and values.shape[2] > 4
        if files[0].lower().endswith(NIFTI_SUFFIXES):
            return True
        # A series may lie beside a report or a localiser, so any two slices will do.
        read = map(dicom_header, files[:: max(len(files) // 4, 1)])
        headers = [header for header in read if header is not None and "Rows" in header and is_grey(header)]
        headers = [h for h in headers if h.get("Modality") not in _FILMED and "FrameTime" not in h]
        placed = [
            h for h in headers if "ImagePositionPatient" in h or h.get("Modality") in ("CT", "MR", "PT")
        ]
        series = [header.get("SeriesInstanceUID") for header in placed]
        is_series = len(set(series)) < len(series) and (stated or len(files) > 2)
        return is_series or any(frame_count(header) > 1 for header in headers)

    @classmethod
    def stands_alone(cls, file: str) -> bool:
        header = dicom_header(file)
        return header is None or frame_count(header) > 1

    @classmethod
    def case_of(cls, entry: Entry) -> str:
        """The DICOM series."""
        return str(dicom_header(entry.image).get("SeriesInstanceUID") or "")
