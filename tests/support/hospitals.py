"""A table of generated tiles from three hospitals with awkward names and uneven data."""

import csv

from PIL import Image

from fedward_core.data.generated import generate

SCRIPT = "<script>document.title='run'</script>"
CLASSES = (SCRIPT, "+1+1", "stroma", "![x](http://localhost/x.png)")
HOSPITALS = (SCRIPT, "+1+1", "No tests")
"""The second has no test image of the first class, and the third has none at all."""


def hospital_table(folder, count=600):
    tiles = generate(count, 0)
    (folder / "images").mkdir()
    with (folder / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "label", "patient", "site", "split"])
        for row, (image, label, patient) in enumerate(
            zip(tiles.images, tiles.labels, tiles.patients, strict=True)
        ):
            site, split = patient // 4 % 3, ("train", "train", "test", "test", "val")[patient // 12 % 5]
            if split == "test" and (site == 2 or (site, label) == (1, 0)):
                split = "train"
            Image.fromarray(image).save(folder / "images" / f"{row}.png")
            writer.writerow(
                [f"images/{row}.png", CLASSES[label], f"patient-{patient}", HOSPITALS[site], split]
            )
    return folder / "labels.csv"
