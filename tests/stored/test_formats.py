"""Every release opens what earlier ones stored. Never remake an archive: add one when a format's version rises.

`format-1.tar.xz` is a joint study of three sites on generated tiles, with keys made for it alone.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from fedward import Run, cli


@pytest.fixture
def run(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return Run(tmp_path / "run")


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


def test_audit_command_exits_non_zero_and_names_what_was_altered(run, capsys):
    assert cli.run(["audit", str(run.folder)]) == cli.run(["versions", str(run.folder)]) == 0
    stored = run.folder / "store" / run.summary.models["all"]
    stored.write_bytes(stored.read_bytes()[:-1])
    capsys.readouterr()
    assert cli.run(["audit", str(run.folder)]) == 1
    assert stored.name[:12] in capsys.readouterr().out.partition("FAULTS")[2]
