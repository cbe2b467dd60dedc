"""A coordinator that holds the group key and the secrets of t members tries to read what it should not.

Each attack also runs with its protection switched off, and must then succeed.
"""

import itertools
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from clients import pairs, releases
from clients.home import Home
from clients.local_data import start_of, trainer_of
from clients.site import Site
from fedward_core.aggregation import aggregation_of
from fedward_core.aggregation.encrypted import BfvAggregation
from fedward_core.aggregation.masked import mask_context
from fedward_core.aggregation.plain import PlainAggregation
from fedward_core.dp import randomness
from fedward_core.dp.placement.shared import SharedNoise
from fedward_core.errors import IntegrityError, PolicyError, StaleError
from fedward_core.he import masks
from fedward_core.he.masks import Mask
from fedward_core.he.wire import read_header
from fedward_core.histogram_sum import SUMMED, HistogramSum, histogram_mechanism
from fedward_core.identity import Identity
from fedward_core.pairing import MaskKey, pairing_of
from fedward_core.plan import Plan
from fedward_core.rounds import kind_of
from fedward_core.versions import Update
from tests.support.plans import member
from tests.support.rounds import forget_releases, joined
from tests.support.studies import JOINT

pytestmark = pytest.mark.xdist_group("collusion")
GRADIENTS = (*JOINT, "training.exchange=gradients", "training.batch_size=null", "training.augment=false")
PROTECTED = pytest.mark.parametrize("protected", [True, False])


class Coalition:
    """Five hospitals tolerate two colluders: here the last two."""

    def __init__(self, study):
        self.study, self.honest, self.colluders = study, study.sites[:3], study.sites[3:]
        kind = kind_of(study.study.plan, study.terms(1))
        self.exact = {
            site.member.name: kind.contribute(trainer_of(site), start_of(site), 1) for site in study.sites
        }
        mechanism = kind.mechanism(study.sites[0].member, 1)
        self.deviation = mechanism.noise_multiplier * mechanism.clip

    def noise_left(self, updates):
        """The deviation from the exact sum, once the coalition has removed every mask that it can compute."""
        encoding, cancelling = self.study.encoding(updates[0].terms), []
        for update, colluder in itertools.product(updates, self.colluders):
            if colluder.member.name in update.terms.members:
                secret = colluder.pairs.secrets_with(self.study.mask_keys())[update.site]
                mask = Mask(colluder.member.name, {update.site: secret}, mask_context(encoding, update.terms))
                zeros = np.zeros(read_header(update.payload).length, np.int64)
                payload = colluder.keyring[0].encrypt(zeros, encoding.width, bound=0, masks=mask.blocks())
                cancelling.append(update.model_copy(update={"payload": payload}))
        opened = encoding.dequantise(self.study.integers([*updates, *cancelling]))
        return np.std(opened - sum(self.exact[update.site] for update in updates)) / self.deviation

    def reads(self, updates):
        """Masked values are spread over the whole encoding, which is hundreds of times the noise."""
        return self.noise_left(updates) < 10


@pytest.fixture(scope="module")
def five(tmp_path_factory):
    with joined(tmp_path_factory.mktemp("five"), *GRADIENTS, "partition.hospitals=5") as study:
        yield Coalition(study)


@pytest.fixture(params=["shares", "ring products"])
def coalition(five, request, monkeypatch):
    monkeypatch.setattr(masks, "_FEW_PEERS", 99 if request.param == "shares" else 0)
    for site in five.study.sites:
        forget_releases(site)
    return five


def no_shares(_, length):
    return itertools.repeat(np.zeros(length, np.uint64))


def refused_if(protected, error):
    return pytest.raises(error) if protected else nullcontext()


def test_plan_shares_its_noise_against_a_minority_by_default(five):
    plan = five.study.study.plan
    assert (plan.settings.privacy.noise, plan.settings.privacy.colluders, plan.min_hospitals) == (
        "shared",
        2,
        4,
    )


@PROTECTED
def test_no_honest_update_or_partial_sum_opens(coalition, protected, monkeypatch):
    if not protected:
        monkeypatch.setattr(Mask, "_shares", no_shares)
    updates = [coalition.study.upload(site, 1) for site in coalition.honest]
    for count in (1, 2):  # Also what is left when a site drops out.
        for some in itertools.combinations(updates, count):
            assert coalition.reads(some) != protected


@PROTECTED
@pytest.mark.parametrize("honest_sites", [3, 2])
def test_noise_that_the_coalition_cannot_remove_has_the_calibrated_variance(
    coalition, honest_sites, protected, monkeypatch
):
    if not protected:  # The shares of a consortium that expects no colluder.
        monkeypatch.setattr(SharedNoise, "_honest", lambda _, sites: len(sites))
    honest = coalition.honest[:honest_sites]
    updates = [coalition.study.upload(site, 1, [*honest, *coalition.colluders]) for site in honest]
    assert (coalition.noise_left(updates) == pytest.approx(1, rel=0.04)) == protected


@PROTECTED
def test_site_uploads_for_one_set_of_members_ever_even_after_a_restart(coalition, protected):
    study, (first, second, _) = coalition.study, coalition.honest
    everyone = [study.upload(site, 1) for site in coalition.honest]
    assert study.upload(Site(first.home, first.plan), 1) == everyone[0]
    if not protected:
        forget_releases(first), forget_releases(second)
    with refused_if(protected, StaleError):
        fewer = [first, second, *coalition.colluders]
        again = [study.upload(Site(site.home, site.plan), 1, fewer) for site in (first, second)]
        # With the first sum, their difference is about the third site's update.
        assert coalition.reads(again)


@PROTECTED
def test_sum_needs_two_hospitals_besides_the_colluders(coalition, protected, monkeypatch):
    if not protected:
        monkeypatch.setattr(releases, "_secrets_for", lambda site, keys: (site.pairs.secrets_with(keys), ()))
        monkeypatch.setattr(SharedNoise, "_honest", lambda *_: 2)
    with refused_if(protected, PolicyError):
        victim = coalition.honest[0]
        assert coalition.reads([coalition.study.upload(victim, 1, [victim, *coalition.colluders])])


def test_sites_that_were_shown_different_members_give_no_sum(coalition):
    first, second, third = coalition.honest
    shown = {first: [first, second], second: [first, second, third]}
    updates = [coalition.study.upload(site, 1, [*shown[site], *coalition.colluders]) for site in shown]
    assert not coalition.reads(updates)


@PROTECTED
@pytest.mark.parametrize("forgery", ["signed by another", "from another study"])
def test_coordinator_cannot_put_its_own_key_in_a_peers_place(coalition, forgery, protected, monkeypatch):
    if not protected:
        monkeypatch.setattr(MaskKey, "verify", lambda *_: None)
    study, plan, peer = coalition.study, coalition.study.study.plan, coalition.honest[1]
    other_study = Plan.issue(plan.settings, Identity.generate(), plan.founders)
    signer = (plan, Identity.generate()) if forgery == "signed by another" else (other_study, peer.identity)
    keys = study.mask_keys() | {peer.member.name: MaskKey.signed(Identity.generate().public_key, *signer)}
    site = Site(coalition.honest[0].home, plan)
    with refused_if(protected, IntegrityError):
        content = releases.update(site, study.terms(1, pairing=pairing_of(plan, keys)), keys, start_of(site))
        assert Update.from_bytes(content).site == site.member.name


@PROTECTED
def test_colluder_cannot_cancel_a_mask_by_announcing_honest_sites_keys(coalition, protected, monkeypatch):
    """The victim subtracts its mask for names before its own and adds it for later ones, so equal secrets cancel."""
    if not protected:
        monkeypatch.setattr(pairs, "hmac", SimpleNamespace(digest=lambda shared, *_: shared))
    study, plan = coalition.study, coalition.study.study.plan
    victim, keys = Site(coalition.honest[2].home, plan), coalition.study.mask_keys()
    for colluder, copied in zip(coalition.colluders, coalition.honest, strict=False):
        keys[colluder.member.name] = MaskKey.signed(copied.pairs.mask_key.public, plan, colluder.identity)
    terms = study.terms(1, pairing=pairing_of(plan, keys))
    update = Update.from_bytes(releases.update(victim, terms, keys, start_of(victim)))
    monkeypatch.setattr(coalition, "colluders", [])
    assert coalition.reads([update]) != protected


def test_amendment_keeps_t_and_cannot_reopen_an_answered_round(coalition):
    study, site = coalition.study, coalition.honest[0]
    study.upload(site, 1)
    plan = site.plan.amended([member(f"late-{n}") for n in range(4)])
    assert (plan.colluders, plan.min_hospitals) == (2, 4)
    terms = study.terms(1, pairing=pairing_of(plan, study.mask_keys()))
    with pytest.raises(StaleError):
        releases.update(Site(site.home, plan), terms, study.mask_keys(), start_of(site))


def test_unconfirmed_hospital_counts_as_a_further_colluder(coalition, monkeypatch):
    """The first site doubts the third, and covers that site's share itself. The second has no such doubt."""
    study, (first, second, third) = coalition.study, coalition.honest
    doubts = {first.home: frozenset({third.member.hospital})}
    monkeypatch.setattr(Home, "unconfirmed", lambda home, _: doubts.get(home, frozenset()))
    updates = [study.upload(site, 1) for site in (first, second)]
    monkeypatch.setattr(coalition, "colluders", [third, *coalition.colluders])
    assert coalition.noise_left(updates) == pytest.approx(1, rel=0.04)
    with_nobody_else = study.upload(first, 2, [first, *coalition.colluders])
    assert coalition.noise_left([with_nobody_else]) == pytest.approx(1, rel=0.04)


@pytest.mark.parametrize("aggregation", [PlainAggregation, BfvAggregation])
def test_partly_noised_values_leave_only_masked(coalition, aggregation):
    study, site = coalition.study, coalition.honest[0]
    terms = study.terms(1)
    values, encoding = coalition.exact[site.member.name], study.encoding(terms)
    with pytest.raises(PolicyError, match="never leave"):
        aggregation(site.plan).pack(values, encoding, terms, site.member, keys=site.keyring, pair_secrets={})


def test_nothing_is_refused_on_a_partly_noised_value(coalition, monkeypatch):
    """A refusal would tell of the patients, so a value out of range is clamped."""
    study, site = coalition.study, coalition.honest[0]
    encoding = study.encoding(study.terms(1))
    monkeypatch.setattr(
        randomness, "gaussian", lambda count, *_: np.full(count, randomness.LARGEST_DEVIATION)
    )
    integers = encoding.encode(np.full(encoding.length, 1e30), site=site.member.name, weight=site.member.size)
    assert integers.max() <= encoding.bound(site.member.size)
    assert aggregation_of(site.plan).fixes_members


@PROTECTED
def test_test_histograms_exist_only_as_one_sum(coalition, protected, monkeypatch):
    if not protected:
        monkeypatch.setattr(Mask, "_shares", no_shares)
    study, keys = coalition.study, coalition.study.mask_keys()

    def part(site, keys):
        uniform = np.full((len(site.catalogue.split("test")), 4), 0.25)
        return releases.masked_test_histograms(site, dict.fromkeys(SUMMED, uniform), keys)

    def total_of(sites):
        total = HistogramSum(study.study.plan, keys).total(
            {site.member.name: part(site, keys) for site in sites}
        )
        return np.array(list(total.histograms.values())), total.deviation

    noised, deviation = total_of(study.sites)
    assert (np.abs(total_of(study.sites[:-1])[0]).max() > 1e6) == protected
    mechanism = histogram_mechanism(study.study.plan, 2)
    assert deviation == pytest.approx(mechanism.noise_multiplier * mechanism.clip * (5 / 3) ** 0.5)
    with monkeypatch.context() as patch:
        patch.setattr(randomness, "gaussian", lambda count, *_: np.zeros(count))
        list(map(forget_releases, study.sites))
        exact = total_of(study.sites)[0]
    assert np.std(noised - exact) == pytest.approx(deviation, rel=0.25)
    with pytest.raises(StaleError):
        part(study.sites[0], study.mask_keys(study.sites[:4]))
