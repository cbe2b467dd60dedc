"""Which of a site's models an export holds."""

from dataclasses import dataclass
from pathlib import Path

from clients import model_choice, own_models
from clients.calibration import calibration_of
from clients.global_model import FinishedModel
from fedward.answering import model_name
from fedward.views.base import StudyView
from fedward_core.errors import StudyError
from fedward_core.fitting import network
from fedward_core.fitting.decision import Calibration
from fedward_core.models.classifier import Classifier
from fedward_core.summary import SHARED, ModelName


@dataclass(frozen=True)
class ChosenModel:
    """A model to export."""

    name: ModelName
    model_id: str
    """The id on the ledger of the shared model, which a site's own models were compared with or start from."""
    finished: FinishedModel
    calibration: Calibration | None
    store: Path | None
    """A copy of the run's folder, if a home named one."""

    @property
    def is_the_sites_own(self) -> bool:
        """Whether the site's images shaped it without noise, so that no ε covers it."""
        return self.name != SHARED or self.calibration is not None

    def classifier(self, weights: Path) -> Classifier:
        """The model, with any recalibration folded into its last layer."""
        classifier = self.finished.classifier(weights)
        if self.calibration:
            network.set_last_layer(classifier, self.calibration.folded_into(network.last_layer(classifier)))
        return classifier


def choose(
    view: StudyView, model: str, *, calibrated: bool, round: int | None, store: Path | None
) -> ChosenModel:
    """The model called `model`, with the site's calibration of it.

    An earlier round or a hospital's member of an ensemble gets none, since the site calibrated another model.
    """
    if view.plan.settings.survey:
        raise StudyError("That study is a survey, which trains no model. Export from another study.")
    name, site = model_name(model), view.site()
    needs_others = model_choice.asks_others(site, name)
    if name != SHARED and round is not None:
        raise StudyError(f"Only the shared model has rounds. Leave out --round, or --model {name}.")
    if name != SHARED and needs_others:
        raise StudyError(
            "An adapted ensemble asks other hospitals' models, which never leave them. "
            "Use it with `fedward predict`, or export --model alone."
        )
    model_id, finished = view.model(round, store=store)
    if name != SHARED:
        finished = own_models.own_model(site, name)
    calibration = calibration_of(site, name) if calibrated and round is None and not needs_others else None
    return ChosenModel(name, model_id, finished, calibration, store)
