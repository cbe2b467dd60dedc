"""A study whose sites have joined and hold the group key, for tests that play the coordinator by hand."""

from contextlib import contextmanager
from dataclasses import dataclass

from clients import releases
from clients.budget.accounts import Account
from clients.global_model import encoding_for
from clients.local_data import model_of, start_of
from fedward_core.encoding import capacity_of
from fedward_core.he.coordinator import EncryptedSum
from fedward_core.he.wire import read_header
from fedward_core.pairing import pairing_of
from fedward_core.versions import RoundTerms, Update
from strategies import joining
from strategies.conduct import strategy_for
from tests.support.studies import LocalGrid, create, opened, restart_sites, site_of


@dataclass
class Joined:
    run: object
    study: object
    sites: list

    def mask_keys(self, sites=None):
        sites = self.sites if sites is None else sites
        return {site.member.name: site.pairs.mask_key for site in sites} if self.study.plan.is_masked else {}

    def terms(self, round_, sites=None, **changes):
        """Any round after the first has a made-up parent, so that it is a training round."""
        plan, group, keys = self.study.plan, self.sites[0].group, self.mask_keys(sites)
        terms = {"study": plan.study_id, "group": group, "round": round_, "key_epoch": 0}
        terms |= {"parent": "1" * 64 if round_ else plan.study_id, "capacity": capacity_of(plan, group)}
        if keys:
            terms |= {"members": tuple(sorted(keys)), "pairing": pairing_of(plan, keys)}
        return RoundTerms(**terms | changes)

    def upload(self, site, round_, sites=None, state=None, **changes):
        terms = self.terms(round_, sites, **changes)
        return Update.from_bytes(releases.update(site, terms, self.mask_keys(sites), state or start_of(site)))

    def encoding(self, terms):
        return encoding_for(self.study.plan, terms, model_of(self.sites[0]))

    def integers(self, updates):
        """What a holder of the group key gets by adding these updates and decrypting them, less the tag."""
        header = read_header(updates[0].payload)
        total = EncryptedSum(header.length, header.width)
        for update in updates:
            total.add(update.payload)
        key = self.sites[0].keyring[updates[0].terms.key_epoch]
        return key.decrypt(total.to_bytes())[: updates[0].length]


@contextmanager
def joined(tmp_path, *overrides):
    run = create(tmp_path, *overrides)
    with opened(run) as study:
        joining.gather(study, grid := LocalGrid())
        groups = {group.name: group for group in strategy_for(study).groups}
        for group in groups.values():
            group.provide_keys(grid)
        restart_sites(run)
        sites = [site_of(run, index) for index in range(len(study.plan.members))]
        for site in sites:
            site.accept_keys(groups[site.group].keys_for(site.member), frozenset())
        yield Joined(run, study, sites)
    restart_sites(run)


def forget_releases(site):
    """Give the site an unspent budget, which no product code can do."""
    site.budget.path.unlink()
    site.budget.create()
    site.budget.reserve(Account.for_plan(site.plan, site.member, "patient"), limit=None)
