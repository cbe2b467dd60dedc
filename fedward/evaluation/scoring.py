"""Reading labelled data at a site, and scoring a model on it."""

from collections.abc import Sequence
from pathlib import Path

from fedward.answering import ModelInUse, in_use
from fedward.evaluation.result import ModelEvaluation
from fedward.evaluation.subgroups import subgroups
from fedward.views.base import StudyView
from fedward_core.data.catalogue import SPLITS, Catalogue
from fedward_core.data.sources import read_catalogue
from fedward_core.errors import DataError
from fedward_core.folders import StudyFolder
from fedward_core.scores.clinical import ClinicalScores
from fedward_core.scores.exact import Answered
from fedward_core.settings import DataSettings
from fedward_core.summary import ALONE, SHARED


def evaluate(
    view: StudyView, data: DataSettings, *, model: str, by: Sequence[str], split: str | None, calibrated: bool
) -> ModelEvaluation:
    """Score every row of `data`, or those of one `split`. Subgroups follow the table's columns named in `by`."""
    plan, settings = view.plan, view.plan.settings
    catalogue = _read(view, data, split)
    groups = {column: subgroups(column, catalogue.column(column)) for column in by}
    with in_use(view, model, calibrated=calibrated) as used:
        probabilities, answers = used.answer(catalogue.images)
    answered = Answered.of(plan.task, probabilities, catalogue.labels, catalogue.patients, answers=answers)
    return ModelEvaluation(
        study=settings.name,
        site=used.site.member.name,
        model=used.name,
        data=Path(data.path or "").name,
        classes=settings.classes,
        noun=view.noun,
        unit=catalogue.unit,
        calibration=used.calibration,
        seen=sum(map(_learnt_from(view, used).__contains__, catalogue.images)),
        overall=ClinicalScores.of(answered),
        by={
            column: {value: ClinicalScores.of(answered.among(rows)) for value, rows in found.items()}
            for column, found in groups.items()
        },
        answered=answered,
    )


def _read(view: StudyView, data: DataSettings, split: str | None) -> Catalogue:
    """Labels are spelled as at the site, unless `data` says otherwise."""
    settings = view.plan.settings
    if split is not None and split not in SPLITS:
        raise DataError(f'There is no split "{split}". Choose from {", ".join(SPLITS)}.')
    usual = view.home.settings.data
    given = data.model_dump(exclude_unset=True) | {"aliases": usual.aliases | data.aliases}
    inherited = usual.model_dump(include={"val_fraction", "test_fraction", "unlabelled"})
    catalogue = read_catalogue(
        DataSettings.parse(inherited | given, source="data"),
        classes=settings.classes,
        task=settings.task,
        input=settings.model.input or "image",
    )
    chosen = catalogue if split is None else catalogue.split(split)
    if not len(chosen):
        raise DataError(
            f"{data.path} has no {split or 'labelled'} images. Name other data, or another split."
        )
    return chosen


def _learnt_from(view: StudyView, used: ModelInUse) -> set[str]:
    """The images that shaped the model, as far as this folder knows them."""
    own = used.site.catalogue
    images = set(own.split("train").images)
    if used.name != SHARED or used.calibration:
        images.update(own.split("val").images)
    for folder in view.site_folders.values() if used.name != ALONE else ():
        images.update(Catalogue.load(StudyFolder(folder).catalogue_file).split("train").images)
    return images
