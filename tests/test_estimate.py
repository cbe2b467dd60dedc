import tempfile

import pytest

from fedward import Run, cli
from fedward.estimate import estimate
from fedward.noise_warning import noise_warning
from fedward_core.training import feature_cache
from fl_app.config import settings_from
from tests.support.studies import ENSEMBLE, HEAD, JOINT, SMALL, create, run_study, site_of


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param((*JOINT, "training.sites_per_round=2"), id="weights"),
        pytest.param(
            (*JOINT, "model.name=net", "privacy.enabled=false", "encryption.enabled=false"), id="plain"
        ),
        pytest.param((*HEAD, "rounds=8", "classes=[a,b,c,d,e,f,g,h]"), id="gradients"),
    ],
)
def test_traffic_disk_and_epsilon_are_those_of_the_real_study(tmp_path, overrides):
    found = estimate(settings_from([*SMALL, *overrides]))
    run = Run(run_study(tmp_path, *overrides))
    events = [event for event in run.events() if event.round != 0]
    assert found.epsilon == pytest.approx(run.summary.privacy.epsilon, abs=0.01)
    assert found.traffic["updates from sites"] == pytest.approx(
        sum(event.received for event in events), rel=0.1
    )
    assert found.traffic["models to sites"] == pytest.approx(sum(event.sent for event in events), rel=0.15)
    on_disk = sum(path.stat().st_size for path in run.folder.rglob("*") if path.is_file())
    assert found.disk["run folder"] == pytest.approx(on_disk, rel=0.2)


def test_cached_features_are_free_and_a_dry_run_caches_none(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    settings = settings_from([*SMALL, *HEAD])
    assert estimate(settings).seconds["extracting features"] > 0
    assert not (tmp_path / "cache").exists()
    run_study(tmp_path, *HEAD)
    monkeypatch.delattr(feature_cache, "extract")
    assert "extracting features" not in estimate(settings).seconds


def test_a_dry_run_of_an_ensemble_counts_encrypted_inference_and_leaves_nothing(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert cli.run(["simulate", "--dry-run", *SMALL, *ENSEMBLE, "out=run"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("encrypted inference") == 2
    assert "δ = 1e-05" in printed
    assert "hospital-1: The data is too small" in printed
    assert not [path for path in tmp_path.iterdir() if not path.name.startswith("torchinductor")]


def test_a_dry_run_refuses_what_the_study_would(tmp_path, capsys):
    (tmp_path / "taken").touch()
    assert cli.run(["simulate", "--dry-run", f"out={tmp_path}"]) == 1
    assert cli.run(["simulate", "--dry-run", *SMALL, *JOINT, "model.name=resnot18"]) == 1
    complaints = capsys.readouterr().err
    assert "never overwritten" in complaints
    assert "Did you mean" in complaints


@pytest.mark.parametrize(
    ("privacy", "warns"), [("epsilon=1", True), ("epsilon=100", False), ("enabled=false", False)]
)
def test_data_that_is_too_small_for_its_epsilon_is_warned_of(tmp_path, privacy, warns):
    run = create(tmp_path, *HEAD, "data.generated=200", f"privacy.{privacy}")
    warning = noise_warning([site_of(run, index) for index in range(3)], parameters=4 * 1536)
    assert ("too small for ε = 1" in warning) if warns else warning is None
