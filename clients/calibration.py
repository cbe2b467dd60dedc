"""The recalibration and threshold that a site has chosen for one of its models. They never leave the site."""

from pathlib import Path

from clients import model_choice
from clients.own_models import images_digest
from clients.site import Site
from fedward_core.errors import StudyError
from fedward_core.files import is_present, write_atomically
from fedward_core.fitting.decision import Calibration, Target
from fedward_core.schema import Schema, nearest
from fedward_core.scores.exact import Answered
from fedward_core.summary import ModelName


class _SavedCalibration(Schema):
    images: str
    """The digest of the images that the site had when it was fitted."""
    calibration: Calibration


def calibrate(site: Site, model: ModelName, target: Target | None) -> tuple[Calibration, Answered]:
    """Fit and keep a calibration. Also returns the validation images as it answers them."""
    task, classes, val = site.plan.task, site.plan.settings.classes, site.catalogue.split("val")
    if target and target.positive not in classes:
        closest = nearest(target.positive, list(classes))
        raise StudyError(f'"{target.positive}" is not a class of this study. Did you mean "{closest}"?')
    uncalibrated = model_choice.on_validation(site, model)
    calibration = Calibration.fit(task, classes, uncalibrated, val.labels, target)
    saved = _SavedCalibration(images=images_digest(site), calibration=calibration)
    write_atomically(_path(site, model), saved.model_dump_json(indent=2))
    probabilities = calibration.probabilities(task, uncalibrated)
    answers = calibration.answers(task, classes, probabilities)
    return calibration, Answered.of(task, probabilities, val.labels, val.patients, answers=answers)


def calibration_of(site: Site, model: ModelName) -> Calibration | None:
    """What the site has chosen, if anything. It is fitted again if the site has since dropped images."""
    path = _path(site, model)
    if not is_present(path):
        return None
    saved = _SavedCalibration.model_validate_json(path.read_bytes())
    if saved.images != images_digest(site):
        return calibrate(site, model, saved.calibration.target)[0]
    return saved.calibration


def clear_calibration(site: Site, model: ModelName) -> None:
    """Go back to the model's own probabilities and the usual rule."""
    _path(site, model).unlink(missing_ok=True)


def _path(site: Site, model: ModelName) -> Path:
    return site.files.own_models / f"calibration-{model}.json"
