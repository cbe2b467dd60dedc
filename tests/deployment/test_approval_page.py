"""The page that a privacy officer signs."""

import json
import re

import dp_accounting
import pytest

from deployment.coordinator.home import CoordinatorHome
from deployment.link.cards import Endpoint, fingerprint_of, spelled
from deployment.site import setup, signing
from deployment.site.approval_page import page_for
from fedward_core.errors import BudgetError, PolicyError
from fedward_core.identity import Identity
from fedward_core.plan import DealerParty
from tests.support.homes import GRADIENTS, Desk
from tests.support.plans import member

ABOUT = {
    "purpose": "<script>triage</script>",
    "responsible": "Ben Okafor, North (PI)",
    "data_source": "Routine care",
    "retention": "Five years",
    "permitted_use": "Research only",
}


@pytest.fixture(scope="module")
def consortium(tmp_path_factory):
    return CoordinatorHome.create(
        tmp_path_factory.mktemp("hub"), Endpoint.from_text("127.0.0.1:1")
    ).consortium


@pytest.fixture
def desk(tmp_path, consortium):
    desk = Desk(tmp_path, unit="lesion", narrowest_unit="lesion", allow_coordinator_noise=True)
    setup.join(desk.home, consortium)
    return desk


def page_of(desk, *overrides, **more):
    return page_for(desk.home, desk.plan(*overrides, **more), desk.catalogue)


def test_page_states_the_plans_terms_the_true_unit_and_the_members_as_text(desk):
    desk.others[1:] = [member("east", unit="patient"), member("west", unit="patient")]
    plan = desk.plan(*GRADIENTS, *(f"about.{key}={text}" for key, text in ABOUT.items()))
    page = page_for(desk.home, plan, desk.catalogue)
    html = page.html()
    for expected in (
        "&lt;script&gt;triage",
        *list(ABOUT.values())[1:],
        "ε = 8, δ = 1e-05 per lesion",
        "column &#34;id",
    ):
        assert expected in html
    assert "at most 26 in 100" in html
    assert all(fingerprint_of(party) in html for party in (*plan.members, plan.coordinator))
    assert spelled(plan.digest) in html
    assert "<script>" not in html
    assert "per patient" not in html
    assert len(page.cautions) == 3
    assert "site confirm" in page.cautions[2]
    assert "Masks hide this site&#39;s own part" not in html
    assert "several lesions is protected less" in page.cautions[0]
    assert "keys of east, west," in page.cautions[1]
    assert not desk.home.budget.accounts()


def test_each_page_counts_what_earlier_approvals_reserved(desk):
    for left, more in ((81, 4), (61, 3), (42, 2), (22, 1), (3, 0)):
        assert (
            f" {left}% of the budget would remain. That is room for {more} more"
            in page_of(desk, *GRADIENTS).html()
        )
        desk.approve(*GRADIENTS)
    with pytest.raises(BudgetError):
        page_of(desk, *GRADIENTS)


def test_page_says_what_holds_if_all_others_collude_and_what_the_plan_leaves_out(desk):
    assert "Still ε = 8" in page_of(desk).html()
    # Four hospitals and one colluder: each adds a third of the variance. The figure is dp-accounting's.
    left = dp_accounting.get_epsilon_gaussian(dp_accounting.get_sigma_gaussian(8, 1e-5) / 3**0.5, 1e-5)
    shared = page_of(desk, *GRADIENTS, "privacy.noise=shared").html()
    stated = re.search(
        r"(?s)ε = (\S+) instead of 8.*collude</th><td>All studies together: ε = ([\d.]+)\.<", shared
    )
    assert list(map(float, stated.groups())) == pytest.approx([left, left], abs=0.1)
    assert "with any one hospital" in shared
    assert "Masks hide this site&#39;s own part" in shared
    page = page_of(desk, *GRADIENTS, "privacy.noise=coordinator")
    assert "No ε holds" in page.html()
    assert "does not state: purpose, responsible person" in page.cautions[-1]


def test_ensembles_page_names_the_dealers_operator_and_what_askers_learn(desk):
    keys = Identity.generate()
    dealer = DealerParty(
        address=keys.address, public_key=keys.public_key, operator="Trust Ltd", host="a", port=1
    )
    html = page_of(desk, "kind=ensemble", dealer=dealer).html()
    for expected in (
        "Trust Ltd runs the dealer",
        fingerprint_of(dealer),
        "it can copy the model",
        "does not prevent",
    ):
        assert expected in html
    assert "The coordinator runs the dealer" in page_of(desk, "kind=ensemble").html()


def test_a_routed_ensembles_page_says_that_askers_learn_how_near_an_image_is(desk):
    heads = ("kind=ensemble", "ensemble.models=[lenet]", "model.train=head", "model.centre=true")
    assert "how near each is" in page_of(desk, *heads, "ensemble.routing=true").html()
    assert "how near each is" not in page_of(desk, *heads, "ensemble.routing=false").html()


def test_signed_page_is_kept_with_the_first_approvers_name(desk, monkeypatch):
    monkeypatch.setattr(signing, "catalogue_for", lambda *_: desk.catalogue)
    plan = desk.plan("model.name=lenet")
    with pytest.raises(PolicyError, match="approver's name"):
        signing.sign(desk.home, plan, " ")
    assert not desk.home.studies()
    kept = signing.sign(desk.home, plan, "Ada <b>Lee</b>")
    assert signing.sign(desk.home, plan, "Someone else") == kept
    assert "Approved by <strong>Ada &lt;b&gt;Lee" in kept.read_text()
    assert desk.home.studies() == [plan.study_id]
    log = map(json.loads, (desk.home.folder / "log.jsonl").read_text().splitlines())
    assert [line["approver"] for line in log if line["event"] == "signed"] == ["Ada <b>Lee</b>"]
