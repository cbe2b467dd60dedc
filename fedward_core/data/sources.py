"""The way in: from a machine's data settings to its catalogue."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedward_core.data import medmnist
from fedward_core.data.cases import gather_cases, infer_input
from fedward_core.data.catalogue import Catalogue
from fedward_core.data.folders import find_images, list_folder
from fedward_core.data.generated import list_generated
from fedward_core.data.in_memory import GivenData
from fedward_core.data.labelling import Wanted
from fedward_core.data.listing import Listing
from fedward_core.data.problems import refuse
from fedward_core.data.spelling import some
from fedward_core.data.survey import Survey, survey
from fedward_core.data.tables import list_table
from fedward_core.errors import DataError
from fedward_core.files import is_present
from fedward_core.inputs import INPUTS
from fedward_core.settings import DataSettings

__all__ = ["find_images", "read_catalogue", "survey_data"]

# Only these stand for their folder. Any other table there might be a model's predictions.
_FOLDER_TABLE = re.compile(
    r"labels\.(csv|tsv|xlsx)|ham10000_metadata(\.csv|\.tab|\.txt)?|data_entry_2017(_v2020)?\.csv",
    re.IGNORECASE,
)


def read_catalogue(
    settings: DataSettings,
    *,
    classes: Sequence[str] = (),
    task: str | None = None,
    input: str | None = None,
    labelled: bool = True,
    given: GivenData | None = None,
    scratch: Path | None = None,
    seed: int = 0,
) -> Catalogue:
    """Every row of the data, or one error that lists what is wrong by row.

    Labels are read for `classes` and `task`, and cases for `input`, or else those are taken from the data.
    Without `labelled`, only images, patients and splits are read, and every label is 0.
    `given` takes the place of the data that the settings name. Its pixels, like generated tiles, go to `scratch`.
    """
    found = survey_data(
        settings,
        classes=classes,
        task=task,
        input=input,
        labelled=labelled,
        given=given,
        scratch=scratch,
        seed=seed,
    )
    refuse(found.problems)
    return found.catalogue


def survey_data(
    settings: DataSettings,
    *,
    classes: Sequence[str] = (),
    task: str | None = None,
    input: str | None = None,
    labelled: bool = True,
    given: GivenData | None = None,
    scratch: Path | None = None,
    seed: int = 0,
) -> Survey:
    """Like `read_catalogue`, but problems with rows are returned instead of raised."""
    if settings.path is not None and settings.medmnist is not None:
        raise DataError("data.path and data.medmnist are both set. Keep one.")
    generated = settings.path is None and settings.medmnist is None and given is None
    if given is not None:
        if scratch is None:
            raise ValueError("Data from Python needs a scratch folder.")
        listing = given.listing(settings, classes, scratch)
    elif settings.path is not None:
        listing = _list_path(settings.path, settings, classes)
    elif settings.medmnist is not None:
        listing = medmnist.list_archive(medmnist.fetch(settings.medmnist, settings.medmnist_size))
    elif settings.generated is None:
        raise DataError("No data is named. Set data.path, or data.medmnist.")
    elif scratch is None:
        raise ValueError("Generated tiles need a scratch folder.")
    else:
        listing = list_generated(settings.generated, seed, classes, scratch)
        # What the settings say about labels and ids is meant for real data.
        settings = DataSettings(
            **settings.model_dump(include={"val_fraction", "test_fraction", "unlabelled"})
        )
    input = input or infer_input(listing)
    if not generated:
        listing = gather_cases(listing, INPUTS[input], settings)
    found = survey(listing, settings, Wanted(tuple(classes), task, labelled), generated=generated)
    return replace(found, catalogue=replace(found.catalogue, input=input))


def _list_path(written: str, settings: DataSettings, classes: Sequence[str]) -> Listing:
    # Links are kept as written: a linked table's images lie beside the link.
    path = Path(os.path.normpath(Path(written).expanduser().absolute()))
    try:
        if not written.strip() or not is_present(path) or not (path.is_file() or path.is_dir()):
            raise DataError(
                f'data.path "{written}" is not a file or a folder (looked for {path}). Correct it.'
            )
        if path.is_file():
            is_archive = path.suffix.lower() == ".npz"
            return medmnist.list_archive(path) if is_archive else list_table(path, settings, classes)
        tables = sorted(child.name for child in path.iterdir() if _FOLDER_TABLE.fullmatch(child.name))
        if len(tables) > 1:
            raise DataError(f"{path} holds {some(tables)}. Set data.path to the table that you mean.")
        return (
            list_table(path / tables[0], settings, classes)
            if tables
            else list_folder(path, settings, classes)
        )
    except OSError as error:
        raise DataError(f"{error.filename or path} cannot be read: {error.strerror}. Check it.") from None
