"""`config.json`, from which the model card is written too. All of it is public or covered by the guarantee."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from clients.global_model import FinishedModel
from contracts import terms
from fedward.report.results import Results
from fedward.views import open_view
from fedward.views.base import StudyView
from fedward_core.data.catalogue import Catalogue
from fedward_core.folders import RunFolder
from fedward_core.guarantee import Guarantee
from fedward_core.models.bodies import Channels
from fedward_core.models.classifier import Classifier
from fedward_core.schema import Schema
from fedward_core.scores.estimates import Interval
from fedward_core.settings import ModelSettings
from fedward_core.unit import Unit


class Preprocessing(Schema):
    image_size: int
    mean: Channels
    std: Channels


class ReleasedTest(Schema):
    accuracy: float
    interval: Interval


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
    format: Literal[1] = 1
    name: str
    hospitals: tuple[str, ...]
    """Those of the group whose model it is."""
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


def describe(
    view: StudyView, model_id: str, finished: FinishedModel, classifier: Classifier, *, store: Path | None
) -> Description:
    source, home = open_view(store) if store else view, view.home
    plan, provenance = source.plan, finished.provenance
    settings, folder = plan.settings, home.study_folder(plan.study_id)
    group = plan.group_of(plan.member(home.settings.name)) or ""
    rounds = {each.digest: each.round for each in source.versions()} if source.has_ledger else {}

    brought = provenance.study != plan.study_id
    guarantee = Guarantee(None, None) if brought else Guarantee.of(plan)
    guarantee = replace(guarantee, epsilon=provenance.epsilon, delta=provenance.delta)
    statement = guarantee.sentences()
    if earlier := settings.start_from.get(group):
        statement.append(
            f"The model continues from {earlier}, and ε and δ are sums over those studies. "
            "They hold only for the narrowest unit among them, and against those whom all of them hold against."
        )
    # Only released figures may travel with the model, and they are of a joint study's last version.
    released = None
    if settings.kind == "joint" and rounds and rounds.get(model_id) == max(rounds.values()):
        found = Results(source).as_released([site.name for site in plan.members]).accuracy.shared
        released = ReleasedTest(accuracy=found.value, interval=found.interval) if found else None
    return Description(
        name=settings.name,
        hospitals=tuple(dict.fromkeys(site.hospital for site in plan.trainers_of(group))),
        part_of_ensemble=settings.kind == "ensemble",
        generated_data=Catalogue.load(folder / "catalogue.json").generated,
        task=provenance.blueprint.task,
        classes=provenance.blueprint.classes,
        priors=tuple(finished.state.priors.tolist()) or None,
        preprocessing=Preprocessing(
            image_size=classifier.settings.image_size, mean=classifier.mean, std=classifier.std
        ),
        architecture=classifier.settings,
        released_test=released,
        privacy=CardPrivacy(
            epsilon=guarantee.epsilon, delta=guarantee.delta, unit=guarantee.unit, statement=tuple(statement)
        ),
        ledger=OnLedger(
            study=plan.study_id,
            model=model_id,
            round=rounds.get(model_id),
            contract=terms.Deployment.load(RunFolder(folder).ledger_file).consortium,
        ),
        libraries={name: version(name) for name in ("torch", "timm", "pillow")},
    )
