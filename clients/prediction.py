"""Using a finished study: the site's own model in the clear, other hospitals' by encrypted inference."""

from collections.abc import Iterator, Sequence

import numpy as np

from clients.global_model import FinishedModel
from clients.local_data import asked_model_of
from clients.own_models import classifier_of
from clients.results import Outcome
from clients.serving import link_of, require_own_model
from clients.site import Site
from fedward_core.errors import LedgerError
from fedward_core.mixture import Answers
from fedward_core.models.routing import WithNearness
from fedward_core.mpc.session import infer
from fedward_core.training import local
from fedward_core.training.inputs import Inputs

PATIENCE_SECONDS = 120.0
"""How long another hospital may be offline or silent before it is reported."""
_BATCH = 256
_FARTHEST = -3.0
"""The nearness of a centre that is opposite an image's features."""


def model_ids(site: Site) -> dict[str, str]:
    """Each group's finished model, as a majority of its sites vouch on the ledger."""
    ids = {}
    for group in site.plan.groups:
        if (model_id := site.ledger.published_model(group)) is None:
            raise LedgerError(f'The model of "{group}" is not final: too few of its sites have attested it.')
        if group == site.plan.group_of(site.member):
            require_own_model(site, model_id)
        ids[group] = model_id
    return ids


def record_outcome(site: Site) -> Outcome:
    """Note what the ledger shows to be final, so that a joint model can be used without it."""
    models = model_ids(site)
    weights: tuple[float, ...] = (1.0,)
    priors: list[float] = []
    if site.plan.settings.kind == "ensemble":
        final = site.ledger.final_weights()
        if final is None or list(final.model_ids) != list(models.values()):
            raise LedgerError("The ensemble weights are not final: too few hospitals have attested them.")
        weights, counts = tuple(final.weights), site.ledger.counts()
        priors = site.schedule.grid.priors([counts[name] for name in final.sites]).tolist()
    outcome = Outcome(models=models, weights=weights, priors=tuple(priors))
    outcome.save(site.folder)
    return outcome


def ask_all(
    site: Site,
    models: dict[str, str],
    images: Sequence[str],
    *,
    weights: Sequence[float] | None = None,
    pad_to: int = 0,
    inputs: Inputs | None = None,
    mark_flagged: bool = False,
) -> Answers:
    """Every model's answers. Another hospital's model is not asked if its weight is 0.

    The owners and the dealer see how many images are asked about, so blank ones make that up to `pad_to`.
    `inputs` are the images as the site's own model reads them, if they are at hand.
    A model that flags an image as beyond its range answers uniformly, or with NaN if `mark_flagged`.
    """
    plan, outputs = site.plan, site.plan.task.outputs
    each = np.zeros((len(models), len(images), len(plan.settings.classes)))
    nearness = np.full(each.shape[:2], _FARTHEST)
    for index, (group, model_id) in enumerate(models.items() if images or pad_to else ()):
        if group == plan.group_of(site.member):
            model = classifier_of(site, FinishedModel.load(site.home.folder, model_id))
            own = Inputs(model, images, site.home.cache) if inputs is None else inputs
            each[index] = local.predict(model, own)
            if plan.is_routed:
                nearness[index] = WithNearness(model).nearness_of(own.take(np.arange(len(own))))
        elif weights is None or weights[index]:
            answered = _ask(site, group, model_id, images, pad_to)
            each[index] = plan.task.probabilities(np.nan_to_num(answered[:, :outputs]))
            if plan.is_routed:
                nearness[index] = np.nan_to_num(answered[:, outputs], nan=_FARTHEST)
            if (flagged := np.isnan(answered).any(axis=1)).any():
                site.home.log("flagged", study=plan.study_id, model=group, images=int(flagged.sum()))
                each[index, flagged] = np.nan if mark_flagged else uniform_answer(site)
    if not plan.is_routed:
        return Answers(each)
    (width,) = asked_model_of(site, plan.groups[0])[0].input_shape
    return Answers(each, nearness / site.schedule.routing_temperature(width))


def uniform_answer(site: Site) -> np.ndarray:
    """The probabilities that favour no class, and give each of several findings even odds."""
    return site.plan.task.probabilities(np.zeros((1, site.plan.task.outputs)))[0]


def balance(site: Site, outcome: Outcome, probabilities: np.ndarray) -> np.ndarray:
    """The balanced decision rule, by the private class priors of the ensemble, or else of the site's group."""
    if outcome.priors:
        return site.plan.task.balance(probabilities, np.array(outcome.priors))
    model_id = outcome.models.get(site.plan.group_of(site.member) or "")
    priors = FinishedModel.load(site.home.folder, model_id).state.priors if model_id else np.empty(0)
    return site.plan.task.balance(probabilities, priors) if len(priors) else probabilities


def _ask(site: Site, owner: str, model_id: str, images: Sequence[str], pad_to: int) -> np.ndarray:
    """The logits of another hospital's model, then its nearness if it is routed. A flagged image's are NaN."""
    plan, removed = site.plan, site.ledger.removed()
    sites = {
        group: [s.name for s in plan.trainers_of(group) if s.name not in removed] for group in plan.groups
    }
    others = {}
    if plan.settings.ensemble.parties == "all":
        others = {
            group: names for group, names in sites.items() if group not in (owner, site.member.hospital)
        }
    (model, front), total = asked_model_of(site, owner), max(len(images), pad_to)
    real = Inputs(model, images, site.home.cache).batches(_BATCH)

    def batches() -> Iterator[np.ndarray]:
        for start in range(0, total, _BATCH):
            batch = np.zeros((min(_BATCH, total - start), *model.input_shape), np.float32)
            part = next(real, batch[:0])
            batch[: len(part)] = part
            yield batch

    logits = infer(
        link_of(site),
        map(front, batches()),
        owner=owner,
        owner_sites=sites[owner],
        model_id=model_id,
        others=others,
        deadline=PATIENCE_SECONDS,
    )
    return np.concatenate(list(logits))[: len(images)]
