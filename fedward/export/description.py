"""An export's `config.json`, from which its model card is written too. It holds no exact metric."""

import platform
from dataclasses import replace
from importlib.metadata import version
from typing import Literal

from contracts import terms
from fedward.export.choice import ChosenModel
from fedward.report import wording
from fedward.views import open_view
from fedward.views.base import StudyView
from fedward_core.data.catalogue import Catalogue
from fedward_core.fitting.decision import Calibration
from fedward_core.folders import StudyFolder
from fedward_core.guarantee import Guarantee
from fedward_core.models.bodies import Channels
from fedward_core.models.classifier import Classifier
from fedward_core.plan import Plan
from fedward_core.schema import Schema
from fedward_core.scores.estimates import Interval
from fedward_core.settings import ModelSettings
from fedward_core.summary import ALONE, FEDERATED, SHARED, Figures, ModelName
from fedward_core.text import as_markdown
from fedward_core.unit import Unit

_LIBRARIES = ("torch", "timm", "pillow")


class Preprocessing(Schema):
    image_size: int
    mean: Channels
    std: Channels


class ReleasedTest(Schema):
    """The study's test figures, from the counts that the sites released."""

    accuracy: float
    interval: Interval
    figures: Figures
    """All of them, as in a coordinator's `summary.json`."""
    notes: tuple[str, ...]
    """The classes that it mostly missed, and those that the means leave out."""


class CardPrivacy(Schema):
    epsilon: float | None
    delta: float | None
    unit: Unit | None
    statement: tuple[str, ...]


class OnLedger(Schema):
    study: str
    model: str
    round: int | None
    """None where the ledger was not at hand, or an earlier study made the model."""
    contract: terms.Location


class Description(Schema):
    format: Literal[2] = 2
    name: str
    hospitals: tuple[str, ...]
    """Those of the group whose model it is."""
    model: ModelName
    fitted_at: str | None
    """The site whose images shaped it without noise. If there is one, the model is not private."""
    calibration: Calibration | None
    """The recalibration, which is already in the weights, and any threshold."""
    part_of_ensemble: bool
    generated_data: bool
    task: str = "multiclass"
    classes: tuple[str, ...]
    priors: tuple[float, ...] | None
    preprocessing: Preprocessing
    architecture: ModelSettings
    released_test: ReleasedTest | None
    privacy: CardPrivacy
    ledger: OnLedger
    libraries: dict[str, str]
    """The releases of Python and of the main libraries that wrote the export."""


def describe(view: StudyView, chosen: ChosenModel, classifier: Classifier) -> Description:
    """What `config.json` says about the chosen model."""
    source = open_view(chosen.store) if chosen.store else view
    plan, finished, model_id = source.plan, chosen.finished, chosen.model_id
    settings, provenance = plan.settings, finished.provenance
    site = plan.member(view.home.settings.name)
    folder, group = view.home.study_folder(plan.study_id), plan.group_of(site) or ""
    rounds = {each.digest: each.round for each in source.versions()} if source.has_ledger else {}
    trainers = [site] if chosen.name == ALONE else plan.trainers_of(group)
    # Only released figures may travel with a model, and they are of a joint study's last version as it is.
    is_last = settings.kind == "joint" and rounds and rounds.get(model_id) == max(rounds.values())
    return Description(
        name=settings.name,
        hospitals=tuple(dict.fromkeys(trainer.hospital for trainer in trainers)),
        model=chosen.name,
        fitted_at=site.name if chosen.is_the_sites_own else None,
        calibration=chosen.calibration,
        part_of_ensemble=settings.kind == "ensemble" and chosen.name == SHARED,
        generated_data=Catalogue.load(StudyFolder(folder).catalogue_file).generated,
        task=provenance.blueprint.task,
        classes=provenance.blueprint.classes,
        priors=None if chosen.calibration else tuple(finished.state.priors.tolist()) or None,
        preprocessing=Preprocessing(
            image_size=classifier.settings.image_size, mean=classifier.mean, std=classifier.std
        ),
        architecture=classifier.settings,
        released_test=_released_test(source) if is_last and not chosen.is_the_sites_own else None,
        privacy=_privacy(plan, group, chosen, site.name),
        ledger=OnLedger(
            study=plan.study_id,
            model=model_id,
            round=rounds.get(model_id),
            contract=terms.Deployment.load(StudyFolder(folder).ledger_file).consortium,
        ),
        libraries={"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
    )


def _privacy(plan: Plan, group: str, chosen: ChosenModel, site: str) -> CardPrivacy:
    if chosen.is_the_sites_own:
        how = "Its recalibration was" if chosen.name == SHARED else "It was"
        statement = [
            f"This model is not private. {how} fitted to the images of {as_markdown(site)} without noise, so no ε "
            "limits what it reveals about them. Keep it at that site, as you would the images."
        ]
        return CardPrivacy(epsilon=None, delta=None, unit=None, statement=tuple(statement))
    provenance = chosen.finished.provenance
    guarantee = Guarantee.of(plan) if provenance.study == plan.study_id else Guarantee(None, None)
    guarantee = replace(guarantee, epsilon=provenance.epsilon, delta=provenance.delta)
    statement = guarantee.sentences()
    if earlier := plan.settings.start_from.get(group):
        statement.append(
            f"The model continues from {earlier}, and ε and δ are sums over those studies. "
            "They hold only for the narrowest unit among them, and against those whom all of them hold against."
        )
    return CardPrivacy(
        epsilon=guarantee.epsilon, delta=guarantee.delta, unit=guarantee.unit, statement=tuple(statement)
    )


def _released_test(source: StudyView) -> ReleasedTest | None:
    classes, scores = source.plan.settings.classes, source.released().scores(source.plan, FEDERATED)
    if scores is None or scores.accuracy is None:
        return None
    missed = wording.missed_classes(scores, classes)
    return ReleasedTest(
        accuracy=scores.accuracy.value,
        interval=scores.accuracy.interval,
        figures=Figures.of(scores, classes),
        notes=tuple(filter(None, [missed and f"It found only {missed}.", wording.left_out(scores, classes)])),
    )
