"""What leaves a site: its sensitivity, its noise and its charge. A study of one site has masks of zero."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from clients import releases
from clients.local_data import start_of, trainer_of
from clients.site import Site
from fedward_core.dp import randomness
from fedward_core.errors import BudgetError, PolicyError, RangeError, StaleError
from fedward_core.mixture import Answers
from fedward_core.rounds import kind_of
from fedward_core.rounds.gradients import GradientsRound
from fedward_core.rounds.weights import clipped
from fedward_core.tuning import COUNT_STEPS
from tests.support.rounds import forget_releases, joined
from tests.support.studies import ENSEMBLE, HEAD, JOINT

COORDINATOR = (*HEAD, "privacy.noise=coordinator")
WHOLE_NETWORK = (*JOINT, "training.exchange=gradients", "training.batch_size=null", "training.augment=false")


@pytest.fixture
def one_site(tmp_path):
    with ExitStack() as stack:

        def make(*overrides):
            study = stack.enter_context(
                joined(tmp_path, "partition.hospitals=1", "data.generated=140", *overrides)
            )
            return study, study.sites[0]

        yield make


def integers_sent(study, site, round_, state=None):
    """The integers inside the site's ciphertext, and their encoding."""
    update = study.upload(site, round_, state=state)
    return study.integers([update]), study.encoding(update.terms)


def twin(site, records):
    """The same site with other images and an unspent budget."""
    forget_releases(site)
    other = Site(site.home, site.plan)
    other.catalogue = replace(site.catalogue, records=tuple(records))
    return other


def stated_sensitivity(encoding):
    return encoding.noise.mechanism.integer_sensitivity(
        encoding.length, steps_per_unit=encoding.steps_per_unit
    )


@pytest.mark.parametrize("round_", [0, 1])
@pytest.mark.parametrize("recipe", [COORDINATOR, (*WHOLE_NETWORK, "privacy.noise=coordinator")])
def test_one_patient_moves_the_encrypted_integers_by_at_most_the_sensitivity(one_site, recipe, round_):
    (study, site), random = one_site(*recipe), np.random.default_rng(round_)
    state = start_of(site)
    state = replace(state, weights=state.weights + random.normal(0, 0.05, len(state.weights)).astype("f4"))
    others, spare = site.catalogue.split("train").records, site.catalogue.split("val").records
    without, encoding = integers_sent(study, twin(site, others), round_, state)
    moves = []
    for images in (1, 2, 6, 6, 40):
        record = replace(
            spare[random.integers(len(spare))], patient="one more", split="train", label=random.integers(4)
        )
        with_one = integers_sent(study, twin(site, [*others, *[record] * images]), round_, state)[0]
        moves.append(np.linalg.norm(with_one - without))
    assert 0.9 * stated_sensitivity(encoding) < max(moves) <= stated_sensitivity(encoding)


def test_whole_site_moves_the_encrypted_integers_by_at_most_the_site_level_sensitivity(one_site):
    integers, encoding = integers_sent(*one_site(*JOINT, "privacy.site_level.clip=0.01"), 1)
    assert 0.5 * stated_sensitivity(encoding) < np.linalg.norm(integers) <= stated_sensitivity(encoding)
    assert not clipped(np.array([np.nan, 1]), 1).any()


@pytest.mark.parametrize(("recipe", "round_"), [(WHOLE_NETWORK, 1), (HEAD, 0)])
def test_sites_own_noise_has_the_calibrated_variance(one_site, recipe, round_):
    study, site = one_site(*recipe)
    mechanism, noise = site.schedule.for_round(site.member, round_), []
    exact = kind_of(site.plan, study.terms(round_)).contribute(trainer_of(site), start_of(site), round_)
    while len(noise) < 2000:
        forget_releases(site)
        integers, encoding = integers_sent(study, site, round_)
        noise += list(encoding.dequantise(integers) - exact)
    assert np.std(noise) == pytest.approx(mechanism.noise_multiplier * mechanism.clip, rel=0.1)


def test_counts_and_metrics_are_noised_and_charged(one_site):
    _, site = one_site(*ENSEMBLE, "partition.hospitals=3", "privacy.epsilon=0.1")
    images = {split: len(site.catalogue.split(split)) for split in ("val", "test")}
    noise, counts = site.schedule.single_release(clip=1).noise_multiplier, []
    for _ in range(60):
        forget_releases(site)
        counts.append(releases.tuning_counts(site, lambda: Answers(np.ones((3, images["val"], 4)))))
    assert np.std(counts) / COUNT_STEPS == pytest.approx(noise * site.schedule.grid.sensitivity, rel=0.25)
    assert site.epsilon == pytest.approx(0.1, rel=0.01)
    forget_releases(site)
    rows = releases.test_histograms(site, dict.fromkeys("abcd", np.ones((images["test"], 4)) / 4)).rows
    assert np.std(list(rows.values())) == pytest.approx(
        noise * 2 * site.plan.task.histogram_sensitivity, rel=0.2
    )
    assert site.epsilon == pytest.approx(0.1, rel=0.01)


def test_round_is_never_answered_twice_with_fresh_noise(one_site):
    study, site = one_site(*HEAD)
    first, cost = study.upload(site, 1), site.epsilon
    restarted = Site(site.home, site.plan)
    assert study.upload(restarted, 1) == first
    assert site.epsilon == cost > 0
    with pytest.raises(StaleError):
        study.upload(restarted, 1, parent="0" * 64)
    study.upload(restarted, 2)
    with pytest.raises(StaleError):
        study.upload(restarted, 1)
    with pytest.raises(PolicyError, match="no round 3"):
        study.upload(restarted, 3)


def test_budget_is_charged_before_training_and_a_crash_refunds_nothing(one_site, monkeypatch):
    study, site = one_site(*HEAD)

    def crash(*_):
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(GradientsRound, "contribute", crash)
        with pytest.raises(SystemExit):
            study.upload(site, 1)
    cost = site.epsilon
    study.upload(Site(site.home, site.plan), 1)
    assert site.epsilon == cost > 0


def test_refusal_that_depends_on_the_noise_is_not_drawn_again(one_site, monkeypatch):
    study, site = one_site(*HEAD)
    with monkeypatch.context() as patch:
        patch.setattr(randomness, "gaussian", lambda count, *_: np.full(count, 1e9))
        with pytest.raises(RangeError):
            study.upload(site, 1)
    with pytest.raises(RangeError, match="not drawn again"):
        study.upload(site, 1)


def test_stricter_policy_stops_a_running_study(one_site):
    study, site = one_site(*HEAD)
    settings = site.home.settings
    site.home.save_settings(
        settings.model_copy(update={"policy": settings.policy.model_copy(update={"max_epsilon_total": 1})})
    )
    with pytest.raises(BudgetError):
        study.upload(site, 1)


def test_only_trainable_values_are_sent(one_site):
    assert len(integers_sent(*one_site(*JOINT, "model.name=net", "model.train=head"), 1)[0]) == 4 * (128 + 1)
