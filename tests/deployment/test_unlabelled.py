"""A real site's declaration that it does not label a finding."""

import pytest

from clients.home import SiteSettings
from deployment.site import setup
from fedward_core.errors import DataError, PolicyError
from fedward_core.identity import Identity
from fedward_core.plan import Plan
from fl_app.config import settings_from
from tests.support.surveys import columns


def test_the_declaration_travels_by_the_card_and_cannot_be_dropped_or_inferred(tmp_path):
    settings = settings_from(
        ["kind=joint", "ensemble.models=[]", "task=multilabel", "classes=[a,b,c]"]
    ).study()
    path = columns(tmp_path, label=None, a="110", b="100", patient="pqr")

    def labels(name, declared, **edited):
        data = {"path": str(path), "unlabelled": declared}
        home = setup.create_home(tmp_path / name, SiteSettings(name=name, hospital=name, data=data))
        card = setup.card_of(home, 3, trains=True).party.model_copy(update=edited)
        return setup.catalogue_for(home, Plan.issue(settings, Identity.generate(), [card])).labels.tolist()

    assert labels("north", ["b", "c"]) == [[1, -1, -1], [1, -1, -1], [0, -1, -1]]
    with pytest.raises(PolicyError, match="does not label c"):
        labels("south", ["c"], unlabelled=())
    with pytest.raises(DataError, match=r"no column for c.*data\.unlabelled"):
        labels("east", [])
