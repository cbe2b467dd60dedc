"""Plans, amendments, weights and evidence over the connection, and the answers to them."""

import json

import pytest

from deployment.link import downloads
from deployment.link.cards import spelled
from deployment.site.downloads import StudyFiles
from deployment.site.inbox import Inbox
from deployment.site.uplink import uplink
from fedward_core.errors import IntegrityError, StudyError
from fedward_core.store import digest_of
from tests.support.deployment import JOINT


def waiting(consortium, site="north"):
    Inbox(consortium.home(site)).refresh()
    status = json.loads(consortium.fedward(site, "site status home --json"))
    return {plan["name"]: plan["state"] for plan in status["unapproved"]}


def test_a_plan_arrives_and_nothing_but_a_deliberate_answer_approves_it(gateway):
    home, south = gateway.home("north"), gateway.plan("first").member("south")
    assert waiting(gateway) == {"first": "waiting"}
    for typed in ("", "\nDr Lee\nyes\n", f"{gateway.fingerprint('north')}\nDr Lee\napprove\n"):
        gateway.fedward("north", "site approve home", status=1, typed=typed)
    assert not home.studies()
    assert not home.is_confirmed(south)
    gateway.fedward("north", "site decline home first")
    assert waiting(gateway) == {"first": "declined"}
    spoken = gateway.fingerprint("south").upper().replace("-", " ")
    gateway.fedward("north", "site approve home first", typed=f"{spoken}\nDr Lee\napprove\n")
    assert home.approved_plan(home.studies()[0]) == gateway.plan("first")
    assert home.is_confirmed(south)
    assert waiting(gateway) == {}


def test_fingerprints_are_confirmed_once_and_an_amendment_asks_only_for_the_newcomers(gateway):
    assert "Confirmed south" in gateway.fedward("north", f"site confirm home {gateway.fingerprint('south')}")
    assert "The fingerprint that" not in gateway.fedward("north", "site approve home", typed="Lee\napprove\n")
    gateway.add("east")
    gateway.fedward("hub", "coordinator amend hub first east")
    assert (
        gateway.fedward("north", "site approve home", typed="\nLee\napprove\n").count("The fingerprint that")
        == 1
    )
    assert gateway.home("north").approved_plan(gateway.plan("first").study_id).added


def test_with_several_plans_one_must_be_named(gateway):
    gateway.issue("second", JOINT)
    assert "Several plans wait" in gateway.fedward("north", "site review home", status=1)
    assert "no waiting plan is called" in gateway.fedward("north", "site review home third", status=1)
    assert spelled(gateway.plan("second").digest) in gateway.fedward("north", "site review home second")


def test_a_site_gets_no_file_of_a_study_that_it_is_not_in_and_no_other_file(gateway):
    study = gateway.plan("first").study_id
    gateway.add("east")
    gateway.fedward("hub", "coordinator dismiss hub south")
    gateway.fedward("namesake", "site init home --name south --data labels.csv")
    gateway.enrol("namesake")
    for site in ("east", "namesake"):
        assert waiting(gateway, site) == {}
        with uplink(gateway.home(site)) as link, pytest.raises(StudyError, match="no such study"):
            StudyFiles(link, study).plan()
    (gateway.run("first") / "wiring.json").write_text("{}")
    with uplink(gateway.home("north")) as link:
        listed = downloads.ListedFile(size=2, modified=0)
        for name, status in (("wiring.json", 404), ("../../identity.json", 400), ("plan.json", 409)):
            request = downloads.PieceRequest.model_construct(study=study, name=name, listed=listed, offset=0)
            assert link.post(downloads.PIECE_PATH, request).status == status
        with pytest.raises(StudyError, match="has not ended"):
            StudyFiles(link, study).save_evidence(gateway.folder / "copy")


def test_weights_are_kept_only_if_they_are_those_that_the_plan_names(gateway, monkeypatch):
    monkeypatch.setattr("deployment.coordinator.member_files.PIECE_BYTES", 3)
    values = json.loads((path := gateway.run("first") / "plan.json").read_text())
    values["settings"]["model"] |= {"pretrained": True, "weights_sha256": (digest := digest_of(b"weights"))}
    path.write_text(json.dumps(values))
    home, plan = gateway.home("north"), gateway.plan("first")
    (gateway.hub / "weights").mkdir()
    with uplink(home) as link:
        (sent := gateway.hub / "weights" / f"{digest}.safetensors").write_bytes(b"altered")
        with pytest.raises(IntegrityError, match="not the file that the plan names"):
            StudyFiles(link, plan.study_id).save_weights(home, plan)
        assert not list(home.weights.iterdir())
        sent.write_bytes(b"weights")
        StudyFiles(link, plan.study_id).save_weights(home, plan)
    assert (home.weights / sent.name).read_bytes() == b"weights"
