"""Generated cases of several images, and generated volumes."""

import numpy as np
from PIL import Image

from tests.support.image_files import nifti


def write_case(folder, input, number, *, marked=False):
    """The reference to a new case of noise. A marked one has a bright block, in just its last image if several."""
    random = np.random.default_rng(number)
    if input == "volume":
        voxels = random.integers(100, size=(8, 10, 6), dtype=np.int16)
        voxels[0, 0] = 400
        voxels[2:6, 2:7, 1:5] += 300 * marked
        return nifti(folder / f"{number}.nii", voxels)
    (folder / str(number)).mkdir(parents=True)
    tiles = random.integers(100, size=(2 + number % 3, 8, 8, 3), dtype=np.uint8)
    tiles[-1, 2:6, 2:6] += np.uint8(150 * marked)
    for place, tile in enumerate(tiles):
        Image.fromarray(tile).save(folder / str(number) / f"{place}.bmp")
    return f"{folder / str(number)}/"


def write_cases(folder, input, count):
    """A table of cases, of which every other one is marked."""
    rows = [
        f"{write_case(folder, input, n, marked=n % 2)},{('plain', 'marked')[n % 2]}" for n in range(count)
    ]
    (folder / "labels.csv").write_text("\n".join(["image,label", *rows]))
    return folder / "labels.csv"
