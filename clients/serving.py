"""A model owner's side of encrypted inference. It runs beside Flower, as two handlers must not wait on each other."""

import threading
from functools import lru_cache

from clients.global_model import FinishedModel, Provenance
from clients.local_data import earlier_model
from clients.site import Site
from clients.standing import require_in_force
from fedward_core.errors import FedwardError, PolicyError, UnreachableError
from fedward_core.mpc.classifiers import program_of
from fedward_core.mpc.program import Program
from fedward_core.mpc.session import Link, QueryRequest, serve


def link_of(site: Site) -> Link:
    """How the site reaches the dealer that its plan names, and knows it."""
    plan, services = site.plan, site.home.services
    port = services.other_dealers.get(plan.dealer.public_key) if plan.dealer else services.dealer_port
    if port is None:
        raise UnreachableError(
            "The running site has not yet opened its way to the study's dealer. Try again."
        )
    return Link(
        address=(services.dealer_host, port),
        study_id=plan.study_id,
        name=site.member.name,
        identity=site.identity,
        dealer_key=(plan.dealer or plan.coordinator).public_key,
        members=plan.public_keys,
    )


def start_serving(site: Site, stop: threading.Event) -> threading.Thread:
    """Answer for the site's hospital until `stop` is set."""

    @lru_cache(maxsize=1)
    def calibrated(model_id: str) -> Program:
        model = FinishedModel.load(site.home.folder, model_id).classifier(site.home.weights)
        return program_of(model, routed=site.plan.is_routed)

    def answer(request: QueryRequest) -> Program:
        try:
            admit(site, request)
            return calibrated(request.model_id)
        except FedwardError as error:
            site.home.log("refused", code=error.code, reason=str(error), asker=request.asker)
            raise

    arguments = {"serves": site.group, "admit": answer, "stop": stop}
    thread = threading.Thread(target=serve, args=(link_of(site),), kwargs=arguments, daemon=True)
    thread.start()
    return thread


def require_own_model(site: Site, model_id: str) -> None:
    """Refuse a model unless the site verified it in this study, or the plan brings it.

    The ledger's word is not enough. The coordinator may run the chain, and could name any model in the home.
    """
    plan = site.plan
    if brought := plan.settings.ensemble.brought.get(site.group):
        is_own = model_id == brought and earlier_model(site) is not None
    else:
        is_own = Provenance.load(site.home.folder, model_id).study == plan.study_id
    if not is_own:
        raise PolicyError(
            f"The ledger names model {model_id[:12]}, which is not this study's. Tell the other hospitals."
        )


def admit(site: Site, request: QueryRequest) -> None:
    """Answer only a registered member, only for this study's final model, and only within the query budget."""
    plan, ledger = site.plan, site.ledger
    require_in_force(site.home, plan, site.member)
    for name in (request.asker, site.member.name):
        if ledger.standing(name) != "registered":
            raise PolicyError(f"{name} is not a registered member of the study.")
    if request.model_id != ledger.published_model(site.group):
        raise PolicyError(f"{request.asker} asked for a model that is not this hospital's final one.")
    require_own_model(site, request.model_id)
    limit = plan.settings.ensemble.query_budget
    site.budget.charge_queries(plan.study_id, request.asker, request.images, limit=limit)
    site.home.log("answered", study=plan.study_id, asker=request.asker, images=request.images)
