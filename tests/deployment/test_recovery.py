"""The operating guide's steps for a restored coordinator, and for each key that can be lost."""

import shutil

import pytest

from tests.support.deployment import JOINT, SITES, Consortium, wait_for

pytestmark = [pytest.mark.deployment, pytest.mark.slow, pytest.mark.xdist_group("deployment")]


@pytest.fixture(scope="module")
def consortium(tmp_path_factory):
    with Consortium(tmp_path_factory.mktemp("recovery")) as consortium:
        consortium.create(*SITES)
        yield consortium


def hold(consortium, study, round_):
    """Start a study of two rounds, and return the order that holds north in one of them."""
    consortium.issue(study, f"{JOINT} rounds=2")
    order = consortium.fault("north", study, round_, "pause first")
    consortium.approve(study)
    consortium.reach(order)
    return order


def complete(consortium, study):
    consortium.issue(study, f"{JOINT} rounds=1")
    consortium.approve(study)
    consortium.assert_sound(study)


def join_again(consortium, site):
    consortium.fedward(site, f"site join home {consortium.invite(site)}")
    consortium.stop(site)
    consortium.start(site)


def assert_nothing_is_reserved(consortium):
    for site in SITES:
        home = consortium.home(site)
        wait_for(lambda home=home: home.totals().committed == home.totals().spent, f"{site}'s reservations")


def test_a_coordinator_is_restored_from_an_older_copy(consortium, tmp_path):
    order = hold(consortium, "before", 1)
    consortium.stop("hub")
    shutil.copytree(consortium.hub, tmp_path / "copy")
    order.unlink()
    consortium.start("hub")
    consortium.assert_sound("before")
    order = hold(consortium, "since", 1)

    consortium.stop("hub")
    shutil.rmtree(consortium.hub)
    shutil.copytree(tmp_path / "copy", consortium.hub)
    order.unlink()
    consortium.start("hub")
    assert consortium.ending("before") == "failed"
    assert all(f"{site}: altered" in consortium.status("before").reason for site in SITES)
    consortium.fedward("hub", "coordinator cancel hub before")
    wait_for(lambda: consortium.ending("before") == "cancelled", "the ledger to close")
    for site in SITES:
        consortium.fedward(site, "site withdraw home since")
    assert_nothing_is_reserved(consortium)

    complete(consortium, "again")
    consortium.fedward("south", "predict home images/benign --study before --out kept.csv")
    assert (
        "finished" in consortium.fedward("south", "site status home").partition("before")[2].splitlines()[0]
    )


def test_tls_keys_are_replaced_in_the_middle_of_a_study(consortium, tmp_path):
    order = hold(consortium, "rekeyed", 1)
    consortium.stop("south")
    shutil.copytree(consortium.home("south").folder, stolen := tmp_path / "stolen")
    consortium.start("south")
    consortium.fedward("hub", "coordinator dismiss hub south")
    consortium.fedward("south", "site card home --renew --out card.json")
    join_again(consortium, "south")
    assert "does not know this site's certificate" in consortium.fedward("south", f"site check {stolen}", 1)

    consortium.fedward("hub", f"coordinator renew hub {consortium.address}")
    consortium.stop("hub")
    consortium.start("hub")
    assert "does not show the coordinator's certificate" in consortium.fedward("east", "site check home", 1)
    for site in SITES:
        join_again(consortium, site)
    order.unlink()
    consortium.assert_sound("rekeyed")
    assert set(consortium.versions("rekeyed")[2].contributors) == set(SITES)


def test_a_new_coordinator_takes_over_the_sites(consortium):
    order = hold(consortium, "orphan", 1)
    consortium.stop("hub")
    shutil.rmtree(consortium.hub)
    order.unlink()
    consortium.fedward("hub", f"coordinator init hub {consortium.address}")
    consortium.start("hub")
    for site in SITES:
        join_again(consortium, site)
        consortium.fedward(site, "site withdraw home orphan")
    assert_nothing_is_reserved(consortium)
    before = consortium.home("north").budget.spent()
    complete(consortium, "anew")
    assert before.items() < consortium.home("north").budget.spent().items()


def test_a_site_whose_home_is_lost_returns_under_a_new_name(consortium):
    order = hold(consortium, "robbed", 1)
    consortium.stop("east")
    consortium.fedward("hub", "coordinator dismiss hub east")
    for site in ("north", "south"):
        consortium.fedward(site, "site revoke home robbed east")
    order.unlink()
    consortium.assert_sound("robbed")
    assert set(consortium.versions("robbed")[2].contributors) == {"north", "south"}

    consortium.fedward(
        "east2", f"site join home {consortium.invite('east2', '--hospital east')} --data labels.csv"
    )
    consortium.allow("east2")
    consortium.start("east2")
    complete(consortium, "returned")
    assert set(consortium.versions("returned")[1].contributors) == {"north", "south", "east2"}
