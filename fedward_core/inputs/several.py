"""A case is several images with one label: the views of a mammogram, a slide's tiles or a clip's frames."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from fedward_core.data.images import (
    combined_fingerprint,
    decode_image,
    dicom_header,
    fingerprint,
    read_image,
)
from fedward_core.data.listing import Entry
from fedward_core.data.references import frame_reference, name_of, parts_of, split_frame
from fedward_core.decoding.dicom import frame_count
from fedward_core.errors import DataError, ModelError
from fedward_core.inputs.base import Input, Inspection, Pixels, PlainReading
from fedward_core.inputs.image import NEARLY_BLANK, note_on

MAX_IMAGES_PER_CASE = 100_000
_PREVIEWED = 9
_NEEDS_FEATURES = (
    "Cases of several images are pooled from frozen features. Use study=joint, or set model.train=head. "
    "For one answer per image instead, set model.input=image."
)


class SeveralImages(Input):
    """The frozen backbone is shown each image, and the case's features are the mean of theirs."""

    noun = "case"

    def refuse_unfit_model(self) -> None:
        super().refuse_unfit_model()
        if self.settings.train != "head":
            raise ModelError(_NEEDS_FEATURES)

    def pixels(self, case: str) -> Pixels:
        raise ModelError(_NEEDS_FEATURES)

    def views(self, case: str) -> Iterator[Pixels]:
        for image in self.images_of(case):
            yield read_image(image, self.settings.image_size, self.rules)

    def images_of(self, case: str) -> list[str]:
        images: list[str] = []
        patients = {}
        for file in parts_of(case):
            header = dicom_header(file) if split_frame(file)[1] is None else None
            frames = 1 if header is None else frame_count(header)
            if len(images) + frames > MAX_IMAGES_PER_CASE:
                raise DataError(
                    f"{name_of(case)} has over {MAX_IMAGES_PER_CASE:,} images. Use fewer of them."
                )
            images += [frame_reference(file, n + 1) for n in range(frames)] if frames > 1 else [file]
            if header is not None and header.get("PatientID"):
                patients[header.PatientID] = file
        if len(patients) > 1:
            first, second, *_ = patients.values()
            raise DataError(f"{first} and {second} are in one case but of two patients. Make them two cases.")
        if not images:
            raise DataError(f"{name_of(case)} holds no image. Add some, or take it out of the data.")
        return images

    @property
    def plain_reading(self) -> PlainReading:
        return PlainReading(
            "decoding.read_pictures(path, size, rules)",
            "folder-of-one-case",
            "The images of one case: a folder without masks, a list of files or a DICOM clip.",
        )

    def inspect(self, case: str) -> Inspection:
        notes = {image: note_on(decode_image(image, 8, self.rules)) for image in self.images_of(case)}
        digests = {file: fingerprint(file) for file in parts_of(case)}
        # Slides have many blank tiles, which are neither odd nor copies of each other.
        shown = [note for note in notes.values() if note != NEARLY_BLANK]
        return Inspection(
            combined_fingerprint(list(digests.values())),
            note=max(shown, default=NEARLY_BLANK),
            part_digests=tuple(digest for file, digest in digests.items() if notes.get(file) != NEARLY_BLANK),
        )

    def count_images(self, case: str) -> int:
        return len(parts_of(case))

    def preview(self, case: str) -> Pixels:
        """A grid of up to nine of the images."""
        images, side = self.images_of(case), self.settings.image_size
        chosen = images[:: max(len(images) // _PREVIEWED, 1)][:_PREVIEWED]
        across = math.ceil(math.sqrt(len(chosen)))
        grid, step = Image.new("RGB", (side, side), "white"), side // across
        for place, image in enumerate(chosen):
            tile = Image.fromarray(read_image(image, step, self.rules))
            grid.paste(tile, (place % across * step, place // across * step))
        return np.asarray(grid)

    @classmethod
    def recognises(cls, files: Sequence[str], *, stated: bool) -> bool:
        header = dicom_header(files[0])
        return stated or (header is not None and frame_count(header) > 1)

    @classmethod
    def stands_alone(cls, file: str) -> bool:
        header = dicom_header(file)
        return header is not None and frame_count(header) > 1

    @classmethod
    def case_of(cls, entry: Entry) -> str:
        """The lesion or case that the table names, or else its patient, or else the DICOM study."""
        if owner := next((owner for owner in (entry.fallback, entry.owner) if owner and owner.id), None):
            return owner.id
        header = dicom_header(entry.image)
        return "" if header is None else str(header.get("StudyInstanceUID") or header.get("PatientID") or "")
