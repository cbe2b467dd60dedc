import hashlib
import json

import pytest
from pydantic import ValidationError

from fedward_core.errors import PlanError
from fedward_core.plan import Plan
from fl_app.config import STUDIES, settings_from, sweep_from
from tests.support.plans import member, plan_of


@pytest.mark.parametrize("study", ["demo", "joint", "ensemble", "fedvitbloc"])
def test_every_study_has_every_protection_on(study):
    settings = settings_from([f"study={study}"])
    assert study in STUDIES
    assert (settings.name, settings.privacy.enabled, settings.encryption.enabled) == (study, True, True)


def test_every_study_splits_patients_as_data_check_shows():
    splits = [settings_from([f"study={study}", "data.path=/images"]).data for study in STUDIES]
    assert len({(data.val_fraction, data.test_fraction) for data in splits}) == 1


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("round=3", 'Did you mean "rounds"'),
        ("epsilon=3", 'Did you mean "privacy.epsilon"'),
        ("privcy.epsilon=3", 'Did you mean "privacy.epsilon"'),
        ("study=jont", 'Did you mean "joint"'),
        ("rounds=0", "greater than or equal to 1"),
        ("rounds=2.5", "valid integer"),
        ("privacy.epsilon=nan", "finite"),
        ("privacy.epsilon=false", "not a switch"),
        ("privacy.noise=server", "'sites' or 'coordinator'"),
        ("privacy.noise=coordinator", "training.exchange=gradients"),
        ("ensemble.models.7.name=net", "does not fit"),
        ("rounds", "not KEY=VALUE"),
        ("rounds=[", "cannot be read"),
        ("seed=1,2", "sweep"),
    ],
)
def test_mistake_is_refused_with_the_nearest_name_or_the_bound(override, message):
    with pytest.raises(PlanError, match=message):
        settings_from([override])


def test_coordinator_may_not_noise_what_it_can_read():
    with pytest.raises(PlanError, match="cannot read"):
        settings_from(["study=joint", "privacy.noise=coordinator", "encryption.enabled=false"])


def test_noiseless_baseline_is_never_released_under_a_privacy_claim():
    with pytest.raises(PlanError, match="no ε covers"):
        settings_from(["study=joint", "report.release_baseline=true"])


def test_rewards_need_the_training_records_on_the_consortiums_chain():
    with pytest.raises(PlanError, match="Rewards follow"):
        settings_from(["ledger.reward_pool=1", "ledger.hospital_rpc.a='http://127.0.0.1:1'"])


def test_paths_are_taken_as_typed(tmp_path):
    path = f"{tmp_path}/Études (2026), v=2/labels [final].csv"
    assert settings_from([f"data.path={path}"]).data.path == path


def test_file_lies_between_the_study_and_the_overrides(tmp_path):
    (tmp_path / "my.yaml").write_text("study: joint\nrounds: 7\nseed: 3\ndata:\n  path: labels.csv\n")
    settings = settings_from([f"config={tmp_path / 'my.yaml'}", "seed=4"], {"privacy": {"epsilon": 2}})
    assert (settings.name, settings.rounds, settings.seed, settings.privacy.epsilon) == ("joint", 7, 4, 2)
    assert settings.data.path == str(tmp_path / "labels.csv")


def test_key_given_twice_in_a_file_is_refused(tmp_path):
    (tmp_path / "my.yaml").write_text("privacy:\n  epsilon: 1\nprivacy:\n  delta: 1e-6\n")
    with pytest.raises(PlanError, match="duplicate key privacy"):
        settings_from([f"config={tmp_path / 'my.yaml'}"])


def test_empty_file_is_not_taken_for_the_demo(tmp_path):
    (tmp_path / "my.yaml").touch()
    with pytest.raises(PlanError, match="no settings"):
        settings_from([f"config={tmp_path / 'my.yaml'}"])


def test_quoted_numbers_are_numbers():
    settings = settings_from(["rounds='3'", "data.medmnist_size='64'", "model.views='2'"])
    assert (settings.rounds, settings.data.medmnist_size, settings.model.views) == (3, 64, 2)


def test_one_architecture_can_go_without_pretrained_weights():
    models = settings_from(["study=ensemble", "ensemble.models.0.pretrained=false"]).ensemble.models
    assert [(model.pretrained, model.image_size) for model in models] == [
        (False, 100),
        (True, 100),
        (False, 100),
    ]


def test_sweep_gives_each_run_its_own_folder(tmp_path):
    sweep = sweep_from(["seed=0,1", "privacy.epsilon=1,8", f"out={tmp_path}"])
    assert [(each.seed, each.privacy.epsilon) for each in sweep] == [(0, 1), (0, 8), (1, 1), (1, 8)]
    assert len({each.out for each in sweep}) == 4


def test_plan_is_frozen_and_its_hash_survives_saving(tmp_path):
    plan = plan_of()
    plan.save(tmp_path / "plan.json")
    assert Plan.load(tmp_path / "plan.json").digest == plan.digest
    with pytest.raises(ValidationError, match="frozen"):
        plan.settings.rounds = 3


def test_plan_from_before_a_setting_existed_keeps_its_id(tmp_path):
    plan_of().save(path := tmp_path / "plan.json")
    stored = json.loads(path.read_text())
    assert "focus" in stored["settings"]["model"]
    del stored["settings"]["model"]["focus"], stored["added"]
    path.write_text(json.dumps(stored))
    then = hashlib.sha256(json.dumps(stored, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    Plan.load(path).amended([member("late")]).save(path)
    assert Plan.load(path).study_id == then


def test_any_setting_changes_the_study_but_an_amendment_only_the_digest():
    plan = plan_of()
    values = plan.model_dump()
    amended = plan.amended([member("late")])
    values["settings"]["privacy"]["epsilon"] = 7.9
    assert Plan.parse(values, source="test").study_id != plan.study_id
    assert (amended.study_id == plan.study_id, amended.digest == plan.digest) == (True, False)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.sites_per_round=4", "3 training sites"),
        ("training.min_hospitals=4", "at most 3"),
        ("ledger.min_size=150", "site-0 has 100"),
        ("classes=[a,a]", "different names"),
    ],
)
def test_plan_that_its_members_cannot_meet_is_refused(override, message):
    with pytest.raises(PlanError, match=message):
        plan_of(override)
