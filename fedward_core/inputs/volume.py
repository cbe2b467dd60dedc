"""A case is one volume: a NIfTI file, a DICOM series, a DICOM file of many slices, or a 3D array."""

import threading
from collections.abc import Iterator, Sequence

import numpy as np

from fedward_core.data.archives import archived_pixels
from fedward_core.data.images import dicom_header, fingerprint, unreadable
from fedward_core.data.listing import Entry
from fedward_core.data.references import parts_of
from fedward_core.decoding import read_cube, views
from fedward_core.decoding.dicom import frame_count, is_grey
from fedward_core.decoding.formats import NIFTI_SUFFIXES
from fedward_core.errors import ModelError
from fedward_core.inputs.base import Input, Inspection, Pixels, PlainReading
from fedward_core.inputs.image import BLANK_LEVELS, NEARLY_BLANK

_FILMED = ("US", "XA", "RF", "ES", "IVUS")
"""In these modalities, frames follow each other in time."""
_WHOLE_VOLUMES = threading.Semaphore(2)
"""However many sites and threads a process has, it holds at most two volumes at full size."""


class Volume(Input):
    """The volume is resampled to an upright cube. A frozen backbone is shown projections and slices of that."""

    noun = "volume"
    axes = 3

    @property
    def shape(self) -> tuple[int, int, int]:
        side = self.settings.image_size
        return side if self.settings.is_3d else 3, side, side

    @property
    def recipe(self) -> list[object]:
        return [*super().recipe, self.settings.slices]

    def refuse_unfit_model(self) -> None:
        if self.settings.is_3d and self.settings.train == "head":
            raise ModelError(f'"{self.settings.name}" has no features worth freezing. Set its train=all.')

    def pixels(self, case: str) -> Pixels:
        arrange = views.as_voxels if self.settings.is_3d else views.as_colours
        return arrange(self.cube(case), self.settings.image_size)

    def views(self, case: str) -> Iterator[Pixels]:
        yield from views.views_of(self.cube(case), self.settings.image_size, self.settings.slices)

    def cube(self, case: str) -> Pixels:
        """Head to foot, front to back and right to left, at no more than `image_size` a side."""
        try:
            values = archived_pixels(case)
            with _WHOLE_VOLUMES:
                return read_cube(
                    parts_of(case) if values is None else values, self.settings.image_size, self.rules
                )
        except Exception as error:  # Decoders raise almost anything on damaged bytes.
            raise unreadable(case, error) from None

    @property
    def plain_reading(self) -> PlainReading:
        cube = "decoding.read_cube(path, size, rules)"
        if self.is_pooled:
            code = f"list(decoding.views.views_of({cube}, size, {self.settings.slices}))"
        else:
            code = f"decoding.views.{'as_voxels' if self.settings.is_3d else 'as_colours'}({cube}, size)"
        return PlainReading(
            code,
            "scan.nii.gz",
            "One volume: a NIfTI file, the folder of a DICOM series or an array of slices.",
        )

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
