"""A case is one 2D image."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import numpy as np

from fedward_core.data.images import decode_image, fingerprint, read_image
from fedward_core.decoding import Picture
from fedward_core.inputs.base import Input, Inspection, Pixels, PlainReading

NEARLY_BLANK = "is nearly blank"
BLANK_LEVELS = 16
_MARKS_SHARE = 0.005
"""This share of the pixels at each end may be dust or a burnt-in label on an otherwise blank image."""


class SingleImage(Input):
    """The image is resized to a square, and that is all."""

    noun = "image"
    gathers = False

    def pixels(self, case: str) -> Pixels:
        return read_image(case, self.settings.image_size, self.rules)

    def views(self, case: str) -> Iterator[Pixels]:
        yield self.pixels(case)

    def pool(self, features: Iterable[np.ndarray]) -> np.ndarray:
        (row,) = features
        return row

    @property
    def plain_reading(self) -> PlainReading:
        return PlainReading("decoding.read_picture(path, size, rules)", "image.jpg", "One image.")

    def inspect(self, case: str) -> Inspection:
        # A JPEG's bytes are all decoded at any scale, and the smallest is the quickest.
        picture = decode_image(case, 8, self.rules)
        return Inspection(fingerprint(case), note=note_on(picture))

    @classmethod
    def recognises(cls, files: Sequence[str], *, stated: bool) -> bool:
        return True

    @classmethod
    def stands_alone(cls, file: str) -> bool:
        return True


def note_on(picture: Picture) -> str:
    """What a person should look at in a picture, as `Inspection.note`."""
    grey = picture.image if picture.image.mode == "L" else picture.image.convert("L")
    running = list(accumulate(grey.histogram()))
    darkest, brightest = (bisect(running, share * running[-1]) for share in (_MARKS_SHARE, 1 - _MARKS_SHARE))
    return NEARLY_BLANK if brightest - darkest <= BLANK_LEVELS else picture.doubt
