"""One study meets a different fault in each round. The faults that need a long wait are in test_slow_faults."""

import psutil
import pytest

from tests.support.deployment import JOINT, SITES, wait_for

pytestmark = [pytest.mark.deployment, pytest.mark.slow, pytest.mark.xdist_group("deployment")]

STUDY = "rough"
# A site that spoils a masked round sits out the next, so some rounds have no fault.
TRUNCATED, _, NAN, CHAIN_KILLED, FULL_DISK, SITE_KILLED, COORDINATOR_KILLED, _, WITHDRAWN, LAST = range(1, 11)
POOL = 10**9


@pytest.fixture(scope="module")
def rough(consortium):
    consortium.issue(STUDY, f"{JOINT} rounds={LAST} ledger.reward_pool={POOL} ledger.keep_versions=11")
    consortium.fault("south", STUDY, TRUNCATED, "truncate")
    consortium.fault("east", STUDY, NAN, "nan")
    full = consortium.fault("south", STUDY, FULL_DISK, "pause first")
    chain, site, coordinator = (
        consortium.fault("north", STUDY, round_, "pause")
        for round_ in (CHAIN_KILLED, SITE_KILLED, COORDINATOR_KILLED)
    )
    leaving = consortium.fault("east", STUDY, WITHDRAWN, "pause first")
    consortium.approve(STUDY)

    consortium.reach(chain)
    consortium.process("hub", "contracts.embedded").kill()
    chain.unlink()

    consortium.reach(full)
    south = consortium.process("south")
    limits = south.rlimit(psutil.RLIMIT_FSIZE)
    south.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))  # Every write now fails, as on a full disk.
    full.unlink()
    wait_for(lambda: "south: disk-full" in consortium.notes(STUDY), "the write to fail")
    south.rlimit(psutil.RLIMIT_FSIZE, limits)

    consortium.reach(site)
    consortium.stop("north", kill=True)
    site.unlink()
    consortium.start("north")

    consortium.reach(coordinator)
    consortium.saved_before = {path.name for path in (consortium.run(STUDY) / "store").iterdir()}
    consortium.stop("hub", kill=True)
    consortium.start("hub")
    coordinator.unlink()

    consortium.reach(leaving)
    consortium.fedward("east", f"site withdraw home {STUDY}")
    leaving.unlink()
    consortium.ending(STUDY)
    return consortium


def contributors(consortium, round_):
    """Nobody, if the round was skipped."""
    version = consortium.versions(STUDY).get(round_)
    return set(version.contributors if version else ())


def test_the_study_completes_with_a_sound_ledger_and_budgets(rough):
    rough.assert_sound(STUDY)
    assert 0 < rough.home("north").budget.spent()[rough.plan(STUDY).study_id][0] <= 8


def test_a_truncated_ciphertext_spoils_only_its_own_round(rough):
    assert (contributors(rough, TRUNCATED), contributors(rough, TRUNCATED + 1)) == (set(), {"north", "east"})
    assert f"south's update for round {TRUNCATED} is rejected" in rough.notes(STUDY)


def test_a_nan_update_never_leaves_and_the_coordinator_gets_only_a_code(rough):
    assert contributors(rough, NAN) == {"north", "south"}
    assert f"east: out-of-range (round {NAN})" in rough.notes(STUDY)
    refusal, *_ = [line for line in rough.log("east", "refused") if line["code"] == "out-of-range"]
    assert refusal["reason"] not in rough.notes(STUDY) + (rough.run(STUDY) / "flower.log").read_text()


def test_a_site_with_a_full_disk_says_so_and_takes_part_again_later(rough):
    assert f"south: disk-full (round {FULL_DISK})" in rough.notes(STUDY)
    assert "south" in contributors(rough, LAST)


def test_a_killed_chain_restarts_and_the_round_goes_on(rough):
    assert "north" in contributors(rough, CHAIN_KILLED)
    assert "The chain stopped, and starts again" in (rough.folder / "hub.log").read_text()


def test_a_site_killed_mid_round_repeats_its_saved_answer(rough):
    assert "north" in contributors(rough, SITE_KILLED)
    assert rough.home("north").budget.answer_to(rough.plan(STUDY).study_id, f"round {SITE_KILLED}")
    assert "north" in contributors(rough, LAST)


def test_a_coordinator_killed_mid_round_resumes_and_loses_no_finished_round(rough):
    versions = rough.versions(STUDY).values()
    assert {each.digest for each in versions if each.round < COORDINATOR_KILLED} == rough.saved_before
    assert contributors(rough, COORDINATOR_KILLED + 1) == set(SITES)


def test_a_withdrawal_changes_the_key(rough):
    assert contributors(rough, LAST) == {"north", "south"}
    keys = {site: rough.site(site, STUDY).keyring._load().keys() for site in SITES}
    assert keys == {"north": {0, 1}, "south": {0, 1}, "east": {0}}


def test_each_site_claims_its_share_even_after_leaving(rough):
    said = [rough.fedward(site, f"site claim home {STUDY}") for site in SITES]
    shares = [int(text.split()[3].replace(",", "")) for text in said]
    assert all(shares)
    rough.fedward("hub", f"coordinator claim hub {STUDY}")
    ledger = rough.site("north", STUDY).ledger
    node, contract = ledger.contracts[0].node, ledger.deployment.consortium.address
    assert POOL - len(SITES) <= sum(shares) <= POOL
    assert int(node.ask("eth_getBalance", contract, "latest"), 16) == 0
