"""What leaves a site: its sensitivity, its noise and its charge."""

from dataclasses import replace

import numpy as np
import pytest

from clients import contributions, releases
from clients.budget.accounts import Account
from clients.local_data import start_of
from clients.site import Site
from fedward_core.dp import randomness
from fedward_core.encoding import Encoding, capacity_of
from fedward_core.errors import BudgetError, PolicyError, RangeError, StaleError
from fedward_core.tuning import COUNT_STEPS
from fedward_core.versions import RoundTerms, Update
from tests.support.studies import ENSEMBLE, HEAD, JOINT, create, site_of

COORDINATOR = (*HEAD, "privacy.noise=coordinator")
WHOLE_NETWORK = (*JOINT, "training.exchange=gradients", "training.batch_size=null", "training.augment=false")


def keyed_site(tmp_path, *overrides):
    site = site_of(create(tmp_path, *overrides))
    site.keyring.share(0, sender=site.member, identity=site.identity, to=[])
    return site


def terms_of(site, round_, **changes):
    plan = site.plan
    terms = {"study": plan.study_id, "group": site.group, "parent": plan.study_id, "key_epoch": 0}
    return RoundTerms(round=round_, capacity=capacity_of(plan, site.group), **terms | changes)


def integers_sent(site, round_, state=None):
    """The integers inside the site's ciphertext, and their encoding."""
    update = Update.from_bytes(releases.update(site, terms_of(site, round_), state or start_of(site)))
    return site.keyring[0].bfv.decrypt(update.payload), Encoding.of(site.plan, update.terms, update.length)


def twin(site, records):
    """The same site with other images and an unspent budget."""
    site.home.budget.path.unlink()
    site.home.budget.create()
    site.home.budget.reserve(Account.for_plan(site.plan, site.member, "patient"), limit=None)
    other = Site(site.home, site.plan)
    other.catalogue = replace(site.catalogue, records=tuple(records))
    return other


@pytest.mark.parametrize("round_", [0, 1])
@pytest.mark.parametrize("recipe", [COORDINATOR, (*WHOLE_NETWORK, "privacy.noise=coordinator")])
def test_one_patient_moves_the_encrypted_integers_by_at_most_the_sensitivity(tmp_path, recipe, round_):
    site, random = keyed_site(tmp_path, *recipe), np.random.default_rng(round_)
    state = start_of(site)
    state = replace(state, weights=state.weights + random.normal(0, 0.05, len(state.weights)).astype("f4"))
    others, spare = site.catalogue.split("train").records, site.catalogue.split("val").records
    without, encoding = integers_sent(twin(site, others), round_, state)
    stated = encoding.noise.integer_sensitivity(len(without), steps_per_unit=encoding.steps_per_unit)
    moves = []
    for images in (1, 2, 6, 6, 40):
        record = replace(
            spare[random.integers(len(spare))], patient="one more", split="train", label=random.integers(4)
        )
        moves.append(
            np.linalg.norm(
                integers_sent(twin(site, [*others, *[record] * images]), round_, state)[0] - without
            )
        )
    assert 0.9 * stated < max(moves) <= stated


def test_whole_site_moves_the_encrypted_integers_by_at_most_the_site_level_sensitivity(tmp_path):
    site = keyed_site(tmp_path, *JOINT, "privacy.site_level.clip=0.01")
    integers, encoding = integers_sent(site, 1)
    stated = encoding.noise.integer_sensitivity(len(integers), steps_per_unit=encoding.steps_per_unit)
    assert 0.5 * stated < np.linalg.norm(integers) <= stated
    assert not contributions.clipped(np.array([np.nan, 1]), 1).any()


@pytest.mark.parametrize(("recipe", "round_"), [(WHOLE_NETWORK, 1), (HEAD, 0)])
def test_sites_own_noise_has_the_calibrated_variance(tmp_path, recipe, round_):
    site = keyed_site(tmp_path, *recipe)
    mechanism, noise = site.schedule.for_round(site.member, round_), []
    exact = (
        contributions.gradient(site, start_of(site), mechanism) if round_ else contributions.statistics(site)
    )
    while len(noise) < 2000:
        integers, encoding = integers_sent(twin(site, site.catalogue.records), round_)
        noise += list(encoding.dequantise(integers) - exact)
    assert np.std(noise) == pytest.approx(mechanism.noise_multiplier * mechanism.clip, rel=0.1)


def test_counts_and_metrics_are_noised_and_charged(tmp_path):
    site = keyed_site(tmp_path, *ENSEMBLE, "privacy.epsilon=0.1")
    images = {split: len(site.catalogue.split(split)) for split in ("val", "test")}
    noise = site.schedule.single_release(clip=1).noise_multiplier
    counts = [
        releases.tuning_counts(twin(site, site.catalogue.records), lambda: np.ones((3, images["val"], 4)))
        for _ in range(60)
    ]
    assert np.std(counts) / COUNT_STEPS == pytest.approx(noise * site.schedule.grid.sensitivity, rel=0.25)
    assert site.epsilon == pytest.approx(0.1, rel=0.01)
    histograms = releases.test_histograms(
        twin(site, site.catalogue.records), [np.ones((images["test"], 4)) / 4] * 4
    )
    assert histograms.std() == pytest.approx(noise * 2 * site.plan.task.histogram_sensitivity, rel=0.2)
    assert site.epsilon == pytest.approx(0.1, rel=0.01)


def test_round_is_never_answered_twice_with_fresh_noise(tmp_path):
    site = keyed_site(tmp_path, *HEAD)
    first, cost = releases.update(site, terms_of(site, 1), start_of(site)), site.epsilon
    restarted = Site(site.home, site.plan)
    assert releases.update(restarted, terms_of(site, 1), start_of(site)) == first
    assert site.epsilon == cost > 0
    with pytest.raises(StaleError):
        releases.update(restarted, terms_of(site, 1, parent="0" * 64), start_of(site))
    releases.update(restarted, terms_of(site, 2), start_of(site))
    with pytest.raises(StaleError):
        releases.update(restarted, terms_of(site, 1), start_of(site))
    with pytest.raises(PolicyError, match="no round 3"):
        releases.update(restarted, terms_of(site, 3), start_of(site))


def test_budget_is_charged_before_training_and_a_crash_refunds_nothing(tmp_path, monkeypatch):
    site = keyed_site(tmp_path, *HEAD)

    def crash(*_):
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(contributions, "gradient", crash)
        with pytest.raises(SystemExit):
            releases.update(site, terms_of(site, 1), start_of(site))
    cost = site.epsilon
    releases.update(Site(site.home, site.plan), terms_of(site, 1), start_of(site))
    assert site.epsilon == cost > 0


def test_refusal_that_depends_on_the_noise_is_not_drawn_again(tmp_path, monkeypatch):
    site = keyed_site(tmp_path, *HEAD)
    with monkeypatch.context() as patch:
        patch.setattr(randomness, "gaussian", lambda count: np.full(count, 1e9))
        with pytest.raises(RangeError):
            releases.update(site, terms_of(site, 1), start_of(site))
    with pytest.raises(RangeError, match="not drawn again"):
        releases.update(site, terms_of(site, 1), start_of(site))


def test_stricter_policy_stops_a_running_study(tmp_path):
    site = keyed_site(tmp_path, *HEAD)
    settings = site.home.settings
    site.home.save_settings(
        settings.model_copy(update={"policy": settings.policy.model_copy(update={"max_epsilon_total": 1})})
    )
    with pytest.raises(BudgetError):
        releases.update(site, terms_of(site, 1), start_of(site))


def test_only_trainable_values_are_sent(tmp_path):
    site = keyed_site(tmp_path, *JOINT, "model.name=net", "model.train=head")
    assert len(integers_sent(site, 1)[0]) == 4 * (128 + 1)
