"""Surveys of small tables and folders whose images are never decoded."""

from fedward_core.data.sources import survey_data
from fedward_core.settings import DataSettings
from tests.support.image_files import named_table


class Seen:
    """What a survey found, in forms that are easy to assert on."""

    def __init__(self, path, classes=(), task=None, **options):
        settings = DataSettings(path=str(path), **options)
        found = survey_data(settings, classes=classes, task=task)
        self.catalogue = catalogue = found.catalogue
        self.patients = found.patients
        self.problems = "\n".join(problem.text for problem in found.problems)
        self.notes = "\n".join(catalogue.notes)
        self.ids = [record.patient for record in catalogue.records]
        self.labels = ["|".join(catalogue.names_of(record.label)) for record in catalogue.records]


def columns(folder, **cells):
    """A table with these columns, and by default its own images and two classes."""
    count = len(next(filter(None, cells.values())))
    images = cells.pop("image", [f"{n}.png" for n in range(count)])
    cells = {"label": ["xy"[n % 2] for n in range(count)]} | cells
    cells = {name: values for name, values in cells.items() if values is not None}
    rows = zip(images, *cells.values(), strict=True)
    lines = [",".join([image, *(f'"{cell}"' for cell in rest)]) for image, *rest in rows]
    return named_table(folder, ",".join(["image", *cells]), lines)
