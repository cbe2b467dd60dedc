"""The consortium's test figures: a coordinator that alters them, a member that sends nonsense, and a restart."""

import json
import shutil
from functools import partial

import pytest

from clients import releases
from contracts import figures
from contracts.audit import audit
from contracts.signed_summary import save_signed
from fedward_core.folders import SimulationFolder
from fedward_core.histogram_sum import HistogramSum
from fedward_core.identity import Identity
from fedward_core.messages import SumScores
from fedward_core.plan import Plan
from fedward_core.released import Histograms, Released
from fedward_core.summary import BALANCED, FEDERATED, Summary
from tests.support.studies import (
    HEAD,
    LocalGrid,
    away,
    conduct_once,
    create,
    deliver,
    instruction_of,
    notes_of,
)

pytestmark = pytest.mark.xdist_group("figures")
FOUR = (*HEAD, "partition.hospitals=4", "rounds=1", "data.generated=300")
PROTECTED = pytest.mark.parametrize("protected", [True, False])


def issued(folder, *overrides):
    """A study whose plan does not say that it is simulated, as a real consortium's."""
    issue = Plan.issue
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Plan, "issue", lambda *arguments, simulated: issue(*arguments))
        return create(folder, *FOUR, *overrides)


def conducted(run, grid=None):
    conduct_once(run, grid)
    return run


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {
        noise: conducted(issued(tmp_path_factory.mktemp(noise), f"privacy.noise={noise}"))
        for noise in ("shared", "sites")
    }


def sign_summary(run, **changes):
    """The coordinator writes a summary that fits released.json, but for `changes`."""
    folder, released = SimulationFolder(run), Released.load(run)
    fitting = partial(released.figures, folder.plan())
    changes = {"test": fitting(FEDERATED), "test_balanced_rule": fitting(BALANCED)} | changes
    save_signed(Summary.load(run).model_copy(update=changes), run, Identity.load(folder.coordinator_identity))


def add_up(released, plan):
    parsed = Released.model_validate(released)
    released["total"] = HistogramSum(plan, parsed.mask_keys).total(parsed.parts).model_dump()


def raise_the_total(released, plan):
    released["total"]["histograms"][FEDERATED][0] += 1


def lower_the_noise(released, plan):
    released["total"]["deviation"] *= 0.9


def pass_as_format_2(released, plan):
    raise_the_total(released, plan)
    released.update(format=2, parts={}, mask_keys={})


def shift_a_part(released, plan):
    released["parts"]["hospital-1"]["rows"][FEDERATED][0] += 10**7
    add_up(released, plan)


def lower_a_share(released, plan):
    released["parts"]["hospital-1"]["noise_share"] /= 2
    add_up(released, plan)


def leave_a_part_out(released, plan):
    del released["parts"]["hospital-4"], released["mask_keys"]["hospital-4"]
    add_up(released, plan)


def raise_a_count(released, plan):
    released["histograms"]["hospital-1"][FEDERATED][0] += 1


def count_a_site_twice(released, plan):
    for by_site in (released["histograms"], released["signatures"]):
        by_site["hospital-2"] = by_site["hospital-1"]


@pytest.mark.parametrize("noise", ["shared", "sites"])
def test_honest_figures_are_proved(runs, noise):
    result = audit(runs[noise])
    assert result.faults == ()
    assert "The test figures follow from what 4 sites signed." in result.proved


@PROTECTED
@pytest.mark.parametrize(
    ("noise", "alter", "protection"),
    [
        *(("shared", alter, "_agree") for alter in (raise_the_total, lower_the_noise, pass_as_format_2)),
        *(("shared", alter, "accepts") for alter in (shift_a_part, lower_a_share, leave_a_part_out)),
        *(("sites", alter, "is_from") for alter in (raise_a_count, count_a_site_twice)),
    ],
)
def test_altered_histograms_fail_the_audit(runs, tmp_path, monkeypatch, noise, alter, protection, protected):
    run = shutil.copytree(runs[noise], tmp_path / "run")
    released = json.loads((run / "released.json").read_text())
    alter(released, SimulationFolder(run).plan())
    (run / "released.json").write_text(json.dumps(released))
    sign_summary(run)
    if not protected:
        owner = {"_agree": figures, "accepts": HistogramSum, "is_from": Histograms}[protection]
        monkeypatch.setattr(owner, protection, lambda *_: True)
    assert ["released.json was altered" in fault for fault in audit(run).faults] == [True] * protected


@PROTECTED
@pytest.mark.parametrize(
    ("key", "changes"),
    [
        ("test", {"images": 1000.0}),
        ("test", {"intervals": {"accuracy": (0.9, 0.91)}}),
        ("test", {"exact": True, "accuracy": 1.0}),
        ("test", None),
        ("test_alone", {}),
    ],
)
def test_figures_that_the_sites_did_not_give_fail_the_audit(
    runs, tmp_path, monkeypatch, key, changes, protected
):
    run = shutil.copytree(runs["shared"], tmp_path / "run")
    sign_summary(run, **{key: None if changes is None else Summary.load(run).test.model_copy(update=changes)})
    if not protected:
        monkeypatch.setattr(figures, "reported_figures", lambda *_: ())
    assert [f"other figures under {key} " in fault for fault in audit(run).faults] == [True] * protected


def test_audit_names_the_sites_whose_histograms_are_left_out(runs, tmp_path):
    run = shutil.copytree(runs["sites"], tmp_path / "run")
    released = Released.load(run)
    del released.histograms["hospital-3"]
    released.save(run)
    assert not audit(run).ok
    sign_summary(run)
    assert "Why the test figures lack the histograms of ['hospital-3']." in audit(run).limits


def test_malformed_histograms_cost_only_their_own_site(tmp_path, monkeypatch):
    honest = releases.test_histograms

    def faulty(site, probabilities):
        if site.member.name == "hospital-2":
            return Histograms(rows={FEDERATED: [1.0]}).signed(site.plan, site.identity)
        return honest(site, probabilities)

    monkeypatch.setattr(releases, "test_histograms", faulty)
    run = conducted(issued(tmp_path, "privacy.noise=sites"))
    assert Released.load(run).sites == ("hospital-1", "hospital-3", "hospital-4")
    assert "hospital-2's test histograms are rejected" in notes_of(run)
    assert audit(run).ok


@PROTECTED
def test_sum_survives_a_restart_of_the_coordinator(tmp_path, protected):
    """hospital-4 misses the scoring, so a coordinator that forgot the sum's members would name others."""

    def die_during_the_sum(message):
        instruction = instruction_of(message)
        if instruction.route.site == "hospital-4" and message.metadata.message_type.startswith("evaluate"):
            return away(message)
        if isinstance(instruction, SumScores) and instruction.route.site == "hospital-2":
            raise KeyboardInterrupt
        return deliver(message)

    run = issued(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        conducted(run, LocalGrid(die_during_the_sum))
    if not protected:
        (run / "released.json").unlink()
    conducted(run)
    assert Released.load(run).sites == ("hospital-1", "hospital-2", "hospital-3") * protected
    assert (Summary.load(run).test is not None) == protected
    assert audit(run).ok
