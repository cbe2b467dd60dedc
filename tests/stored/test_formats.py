"""Every release opens what earlier ones stored. Never remake an archive: add one when a format's version rises.

Each archive is a joint study of three sites on generated tiles, with keys made for it alone.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from fedward import Run, cli
from fedward_core.summary import FEDERATED


def unpacked(version, folder):
    with tarfile.open(Path(__file__).with_name(f"format-{version}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return Run(folder / "run")


@pytest.fixture
def run(tmp_path):
    return unpacked(1, tmp_path)


def test_run_from_the_first_release_opens_whole(run):
    assert run.plan.study_id.startswith("e76436dd31788264")
    assert run.audit().faults == ()
    assert [(version.round, version.final) for version in run.versions()] == [(0, True), (1, True), (2, True)]
    assert run.home.budget.spent()[run.plan.study_id] == pytest.approx((7.995358, 1e-5))
    assert np.abs(run.model(1)[1].state.weights).sum() == pytest.approx(126.02, abs=0.01)
    predictions = run.predict(run.folder.parent / "tile.png")
    np.testing.assert_allclose(predictions.probabilities, [[0.9862, 0.0085, 0.0049, 0.0004]], atol=0.02)
    assert "72.9%" in run.report().read_text()
    with run.connected() as site:
        site.ledger.require(site.anchor)
        assert site.ledger.reward(site.member.name) > 0


def test_masked_run_with_shared_noise_opens_whole(tmp_path):
    run = unpacked(2, tmp_path)
    assert (run.plan.study_id[:16], run.summary.privacy.noise) == ("1ee4d3176d94c5c8", "shared")
    assert run.audit().faults == ()
    assert run.home.budget.spent()[run.plan.study_id] == pytest.approx((7.995358, 1e-5))
    assert np.abs(run.model(1)[1].state.weights).sum() == pytest.approx(95.77, abs=0.01)
    predictions = run.predict(tmp_path / "tile.png")
    np.testing.assert_allclose(predictions.probabilities, [[0.9278, 0.0363, 0.0312, 0.0047]], atol=0.02)
    assert "92.6%" in run.report().read_text()


def test_run_with_signed_test_histograms_opens_whole(tmp_path):
    run = unpacked(3, tmp_path)
    assert run.plan.study_id.startswith("46450b96b36b3cab")
    assert run.audit().faults == ()
    assert "released.json holds what 3 sites signed." in run.audit().proved
    # The audit computes a coordinator's figures again, so a change to these would fail stored runs.
    noised = run.view.released().figures(run.plan, FEDERATED)
    assert (noised.images, noised.accuracy, noised.left_out) == (17, None, ("fat", "lymphocytes", "stroma"))
    assert noised.recall["tumour"] == pytest.approx(0.6719195)
    assert noised.recall_intervals["tumour"] == pytest.approx((0.2199108, 1))
    assert run.home.budget.spent()[run.plan.study_id] == pytest.approx((7.995358, 1e-5))
    assert np.abs(run.model(1)[1].state.weights).sum() == pytest.approx(97.12, abs=0.01)
    predictions = run.predict(tmp_path / "tile.png")
    np.testing.assert_allclose(predictions.probabilities, [[0.8639, 0.0556, 0.0740, 0.0066]], atol=0.02)
    assert "88.9%" in run.report().read_text()


def test_audit_command_exits_non_zero_and_names_what_was_altered(run, capsys):
    assert cli.run(["audit", str(run.folder)]) == cli.run(["versions", str(run.folder)]) == 0
    stored = run.folder / "store" / run.summary.models["all"]
    stored.write_bytes(stored.read_bytes()[:-1])
    capsys.readouterr()
    assert cli.run(["audit", str(run.folder)]) == 1
    assert stored.name[:12] in capsys.readouterr().out.partition("FAULTS")[2]
