"""What a site refuses to approve."""

import re
from dataclasses import replace

import pytest

from clients import approval
from clients.standing import end_study, require_in_force
from fedward_core.errors import DataError, PolicyError
from fedward_core.identity import Identity
from fedward_core.plan import Plan
from tests.support.homes import GRADIENTS, Desk
from tests.support.plans import member

SHARED = (*GRADIENTS, "privacy.noise=shared")
COORDINATOR = (*GRADIENTS, "privacy.noise=coordinator")


def as_issued_by_0_1(plan):
    values = plan.model_dump(exclude_unset=True, exclude={"contract", "simulated"})
    return Plan.parse(values | {"format": 1}, source="test")


@pytest.mark.parametrize(
    ("overrides", "rule"),
    [
        (["privacy.enabled=false"], "require_privacy"),
        (["privacy.epsilon=9"], "max_epsilon_per_study"),
        (["privacy.delta=1e-3"], "max_delta"),
        (COORDINATOR, "allow_coordinator_noise"),
        (["encryption.enabled=false"], "require_encryption"),
        (["training.min_hospitals=2"], "min_hospitals"),
        (["training.sites_per_round=1"], "min_hospitals"),
        (["model.name=resnet18", "model.pretrained=true"], "huggingface.co"),
        (["ledger.rpc=http://chain.invalid:8545"], "chain.invalid"),
    ],
)
def test_default_policy_refuses(desk, overrides, rule):
    with pytest.raises(PolicyError, match=rule):
        desk.approve(*overrides)
    assert not desk.home.studies()
    assert not desk.home.budget.accounts()


@pytest.mark.parametrize("unit", ["lesion", "case", "image"])
def test_unit_narrower_than_a_patient_is_refused_until_the_policy_accepts_it(tmp_path, unit):
    desk = Desk(tmp_path, unit=unit)
    for card in (None, desk.home.card(100)):  # Also if the card declares no unit.
        with pytest.raises(PolicyError, match=f"policy.narrowest_unit: {unit}"):
            desk.approve(plan=desk.plan(card=card))
    desk.set_policy(narrowest_unit=unit)
    plan = desk.approve()
    desk.set_policy(narrowest_unit="patient")
    with pytest.raises(PolicyError, match="narrowest_unit"):
        require_in_force(desk.home, plan, plan.members[0])


def test_plan_may_not_claim_a_wider_unit_than_the_data_has(tmp_path):
    desk = Desk(tmp_path, unit="image", narrowest_unit="image")
    with pytest.raises(DataError, match="names only each image"):
        desk.approve(plan=desk.plan(card=desk.home.card(100, unit="patient")))


def test_substituted_key_and_undeclared_images_are_refused(desk):
    with pytest.raises(PolicyError, match="other keys"):
        desk.approve(plan=desk.plan(card=member("north")))
    with pytest.raises(DataError, match="declared 1"):
        desk.approve(plan=desk.plan(card=desk.home.card(1)))


def test_plan_of_release_0_1_is_not_approved_anew_but_goes_on_if_it_was(desk):
    old = as_issued_by_0_1(desk.plan(*COORDINATOR))
    with pytest.raises(PolicyError, match="issue it again"):
        desk.approve(plan=old)
    files = desk.home.files_of(old.study_id)
    old.save(files.plan_file)
    desk.catalogue = replace(desk.catalogue, unit="image")
    desk.catalogue.save(files.catalogue_file)
    require_in_force(desk.home, old, old.members[0])


def test_withdrawal_holds_before_the_study_starts_and_for_good(desk):
    plan = desk.approve()
    end_study(desk.home, plan, "withdrawn")
    end_study(desk.home, plan, "cancelled")
    with pytest.raises(PolicyError, match="withdrawn"):
        require_in_force(desk.home, plan, plan.members[0])
    for again in (plan, plan.amended([member("new")])):
        with pytest.raises(PolicyError, match="withdrawn"):
            approval.approve(desk.home, again, desk.catalogue)


def test_key_is_confirmed_for_one_hospital_and_each_site_needs_its_own(tmp_path):
    desk = Desk(tmp_path, confirmed=False)
    south, east, west = desk.others
    desk.home.confirm(south)
    desk.home.confirm(east)
    assert desk.home.unconfirmed(desk.plan()) == {"west"}
    desk.others = [south, east.model_copy(update={"hospital": "moved"}), member("second", hospital="north")]
    assert desk.home.unconfirmed(desk.plan()) == {"moved", "north"}
    assert not desk.home.is_confirmed(west)


def test_unconfirmed_hospitals_count_as_colluders(tmp_path):
    desk = Desk(tmp_path, confirmed=False)
    desk.home.confirm(desk.others[0])
    usual, stricter = desk.plan(*SHARED), desk.plan(*SHARED, "privacy.colluders=2")

    def caution(plan):
        return approval.lacking_confirmations(desk.home, plan, plan.members[0])

    assert re.search(r"among 3 hospitals.*it has 2.*east, west", caution(usual))
    desk.home.confirm(desk.others[1])
    assert caution(usual) is None
    assert "among 4 hospitals" in caution(stricter)


def test_policy_can_demand_more_colluders(desk):
    desk.set_policy(min_colluders=2)
    with pytest.raises(PolicyError, match="min_colluders"):
        desk.approve(*SHARED)
    desk.approve(*SHARED, "privacy.colluders=2")
    desk.approve(*GRADIENTS)


def test_weights_that_the_coordinator_hands_over_need_no_host_once_they_are_here(desk):
    pin = f"{{source: 'timm/resnet18.a1_in1k', file: model.safetensors, sha256: '{'a' * 64}'}}"
    plan = desk.approve("model.name=resnet18", "model.pretrained=true", f"model.pin={pin}")
    with pytest.raises(PolicyError, match=r"huggingface\.co"):
        require_in_force(desk.home, plan, plan.members[0])
    desk.home.weights.mkdir()
    (desk.home.weights / f"{'a' * 64}.safetensors").touch()
    require_in_force(desk.home, plan, plan.members[0])


def test_coordinator_cannot_escape_the_check_of_test_figures_by_the_form_of_its_plan(desk):
    def of_format_2(plan):
        return Plan.parse(
            plan.model_dump(exclude_unset=True, exclude={"simulated"}) | {"format": 2}, source="test"
        )

    with pytest.raises(PolicyError, match="issue it again"):
        desk.approve(plan=of_format_2(desk.plan()))
    with pytest.raises(PolicyError, match="a simulation's"):
        desk.approve(plan=desk.plan(simulated=True))
    under_way = of_format_2(Plan.issue(desk.plan().settings, Identity.generate(), desk.others))
    desk.approve(plan=under_way.amended([desk.home.card(100, unit="patient")]))
    assert desk.home.studies() == [under_way.study_id]
