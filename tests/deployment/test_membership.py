"""Sites that come late, are added, are revoked, or bring a model from their hospital's own federation."""

import pytest

from deployment.link.greetings import Greeting
from deployment.site.uplink import uplink
from fedward_core.summary import Summary
from tests.support.deployment import JOINT, SITES, SMALL, Consortium, wait_for

pytestmark = [pytest.mark.deployment, pytest.mark.slow, pytest.mark.xdist_group("deployment")]


def test_a_site_that_approves_late_catches_up(consortium):
    consortium.issue("late", f"{JOINT} rounds=4")
    order = consortium.fault("north", "late", 1, "pause")
    consortium.approve("late", "north", "south")
    wait_for(lambda: consortium.status("late").reason == "It awaits approval by east.", "the approvals")
    consortium.fedward("hub", "coordinator proceed hub late")
    consortium.reach(order)
    consortium.approve("late", "east")
    order.unlink()
    consortium.assert_sound("late")
    versions = consortium.versions("late")
    assert "east" not in versions[1].contributors
    assert "east" in versions[4].contributors


def test_an_amendment_keeps_the_key_and_a_revocation_changes_it(consortium):
    consortium.issue("grown", f"{JOINT} rounds=5 --site north --site south")
    amending, revoking = (consortium.fault("north", "grown", round_, "pause first") for round_ in (1, 3))
    consortium.approve("grown")
    consortium.reach(amending)
    first_key = consortium.site("north", "grown").keyring[0]
    consortium.fedward("hub", "coordinator amend hub grown east")
    wait_for(lambda: '"grown" amended' in (consortium.folder / "hub.log").read_text(), "the pause")
    amending.unlink()
    consortium.approve("grown")

    consortium.reach(revoking)
    assert consortium.site("east", "grown").keyring[0] == first_key
    assert "needs a majority" in consortium.fedward("north", "site revoke home grown south")
    assert "south is revoked" in consortium.fedward("east", "site revoke home grown south")
    with uplink(consortium.home("south")) as link:
        wait_for(lambda: link.greet(Greeting()).superlink is None, "the gateway to shut the site out", 60)
    revoking.unlink()

    consortium.assert_sound("grown")
    versions = consortium.versions("grown")
    assert (set(versions[2].contributors), set(versions[5].contributors)) == (set(SITES), {"north", "east"})
    assert consortium.site("north", "grown").keyring[1] != first_key
    assert 1 not in consortium.site("south", "grown").keyring._load()


def test_a_hospital_brings_the_model_of_its_own_federation(own_consortium, tmp_path):
    own, edges = own_consortium, ("edge1", "edge2")
    own.fedward("hub", f"coordinator init hub {own.address}")
    own.start("hub")
    for edge in edges:
        own.add(edge, hospital="north", require_encryption=False)
        own.start(edge)
    own.issue("ours", f"kind=joint {SMALL} rounds=2 encryption.enabled=false")
    own.approve("ours")
    own.assert_sound("ours")
    model = Summary.load(own.run("ours")).models["all"]
    for party in ("hub", *edges):
        own.stop(party)

    (folder := tmp_path / "consortium").mkdir()
    with Consortium(folder) as shared:
        shared.create("south")
        for edge in edges:
            (folder / edge).symlink_to(own.desk(edge))
            shared.allow(edge, require_encryption=True)
            shared.enrol(edge)
            shared.start(edge)
        shared.issue("all", f"kind=ensemble {SMALL} rounds=1 ensemble.brought.north={model}")
        shared.approve("all")
        shared.assert_sound("all")
        assert Summary.load(shared.run("all")).models["north"] == model
        assert shared.versions("all", "north") == {}
        assert len(shared.home("edge1").budget.spent()) == 2
        shared.fedward("south", "predict home images --out predictions.csv")


def test_a_site_without_data_joins_a_finished_ensemble_to_predict(own_consortium):
    consortium = own_consortium
    consortium.create("north", "south")
    consortium.issue("done", f"kind=ensemble {SMALL} rounds=1")
    consortium.approve("done")
    consortium.assert_sound("done")
    spent = consortium.home("north").budget.spent()

    consortium.fedward("west", "site init home --name west")
    consortium.fedward("west", f"site join home {consortium.hub}/consortium.json")
    consortium.fedward("west", "site card home --inference-only --out card.json")
    consortium.fedward("hub", f"coordinator admit hub {consortium.desk('west')}/card.json")
    consortium.fedward("hub", "coordinator amend hub done west")
    consortium.approve("done")
    consortium.start("west")
    consortium.assert_sound("done")
    consortium.fedward("west", "site check home")
    assert "Classified 120 images" in consortium.fedward("west", "predict home images --out predictions.csv")
    assert consortium.home("north").budget.spent() == spent
