"""A site answers with, and scores, only a model that is this study's own."""

from types import SimpleNamespace

import pytest

from clients import prediction, serving
from clients.global_model import Blueprint, FinishedModel, Provenance, State
from clients.site import Site
from clients.standing import end_study
from fedward_core.errors import PolicyError
from fedward_core.mpc.session import QueryRequest

OWN, EARLIER = "a" * 64, "b" * 64


@pytest.fixture
def site(desk, monkeypatch):
    """Its home holds this study's model, and one without privacy from another. The ledger says what it is told."""
    plan = desk.approve("kind=ensemble", "model.name=lenet")
    for model_id, study, epsilon in ((OWN, plan.study_id, 8), (EARLIER, "c" * 64, None)):
        provenance = Provenance(
            blueprint=Blueprint.of(plan, "north"), study=study, epsilon=epsilon, delta=None
        )
        FinishedModel(provenance, State()).save(desk.home.folder, model_id)
    ledger = SimpleNamespace(
        standing=lambda _: "registered", published_model=lambda _: ledger.names, names=OWN
    )
    monkeypatch.setattr(Site, "ledger", ledger)
    return Site(desk.home, plan)


def ask(site, model_id):
    serving.admit(site, QueryRequest(asker="south", hospital="north", model_id=model_id, images=1))


def test_earlier_model_that_the_ledger_names_is_neither_served_nor_scored(site):
    ask(site, OWN)
    assert prediction.model_ids(site)["north"] == OWN
    site.ledger.names = EARLIER
    with pytest.raises(PolicyError, match="not this study's"):
        ask(site, EARLIER)
    with pytest.raises(PolicyError, match="not this study's"):
        prediction.model_ids(site)


def test_withdrawn_site_serves_nothing_even_if_the_ledger_forgot(site):
    end_study(site.home, site.plan, "withdrawn")
    with pytest.raises(PolicyError, match="withdrawn"):
        ask(site, OWN)
