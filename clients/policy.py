"""A site's standing policy: what it refuses, whatever a plan or a message says."""

from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field

from fedward_core.dp.placement import placement_of
from fedward_core.errors import PolicyError
from fedward_core.models.published import REDIRECTS, download_hosts, handed_digest
from fedward_core.plan import Member, Plan
from fedward_core.schema import Schema
from fedward_core.settings import Count, Delta, ModelSettings, Positive
from fedward_core.unit import Unit, is_narrower


class Policy(Schema):
    """The `policy` section of `site.yaml`."""

    require_privacy: bool = True
    """Refuse studies without patient privacy."""
    max_epsilon_per_study: Positive = 8
    """The largest ε of one study."""
    max_epsilon_total: Positive | None = 24
    """The largest ε of all studies together, ever. Empty means no limit."""
    max_delta: Delta = 1e-5
    """The largest δ of one study, and the δ that goes with `max_epsilon_total`."""
    narrowest_unit: Unit = "patient"
    """The least that ε may protect. Choose `lesion`, `case` or `image` only if the data cannot name patients."""
    allow_coordinator_noise: bool = False
    """Accept studies in which the site sends sums without noise, and trusts the coordinator to add it."""
    min_colluders: Count = 1
    """With shared noise, the fewest hospitals that ε must hold against when they collude with the coordinator."""
    require_encryption: bool = True
    """Refuse studies whose coordinator would see updates."""
    min_hospitals: Count = 3
    """The fewest hospitals in a round shared with other hospitals. With two, each can work out the other's update."""
    allowed_hosts: Annotated[tuple[str, ...], Field(max_length=100)] = ()
    """Hosts besides the coordinator that a plan may make this site contact, for weights or a chain."""

    @classmethod
    def allowing(cls, plan: Plan, member: Member) -> Self:
        """Just what the plan asks of `member`. The operator of a simulation speaks for every site."""
        privacy = plan.settings.privacy
        return cls(
            require_privacy=privacy.enabled,
            max_epsilon_per_study=privacy.epsilon,
            max_epsilon_total=privacy.epsilon if privacy.enabled else None,
            max_delta=privacy.delta,
            narrowest_unit=member.unit or "image",
            allow_coordinator_noise=placement_of(plan).trusts_coordinator,
            require_encryption=plan.settings.encryption.enabled,
            min_hospitals=plan.min_hospitals,
            allowed_hosts=tuple(
                sorted(_ledger_hosts(plan, member).union(*map(download_hosts, _models(plan))))
            ),
        )

    def check(
        self, plan: Plan, member: Member, *, unit: Unit | None = None, weights: Path | None = None
    ) -> None:
        """Raise one error that names every rule that the plan breaks.

        `unit` is that of the site's own data, and `weights` is as in `hosts_contacted`.
        """
        privacy = plan.settings.privacy
        faults = self._trust_faults(plan, member, unit or member.unit)
        if self.require_privacy and not privacy.enabled:
            faults.append("patient privacy is off (policy.require_privacy)")
        if privacy.enabled and privacy.epsilon > self.max_epsilon_per_study:
            faults.append(
                f"ε is {privacy.epsilon:g} (policy.max_epsilon_per_study is {self.max_epsilon_per_study:g})"
            )
        if privacy.enabled and privacy.delta > self.max_delta:
            faults.append(f"δ is {privacy.delta:g} (policy.max_delta is {self.max_delta:g})")
        if self.require_encryption and not plan.settings.encryption.enabled:
            faults.append("encryption is off (policy.require_encryption)")
        if member.trains and plan.min_hospitals < self.fewest_hospitals(plan):
            faults.append(
                f"a round may have {plan.min_hospitals} hospitals (policy.min_hospitals is {self.min_hospitals})"
            )
        allowed = {*self.allowed_hosts, *(REDIRECTS.get(host) for host in self.allowed_hosts)}
        for host in sorted(hosts_contacted(plan, member, weights) - allowed):
            faults.append(f"the site would contact {host} (policy.allowed_hosts)")
        if faults:
            raise PolicyError(
                f"The plan goes beyond this site's policy: {'; '.join(faults)}. "
                "Ask for another plan, or change the policy in site.yaml."
            )

    def _trust_faults(self, plan: Plan, member: Member, unit: Unit | None) -> list[str]:
        """A study that release 0.1 issued runs here only if it was approved then, before these rules. It may finish."""
        if plan.contract == 1 or plan.rehearsal or not (member.trains and plan.settings.privacy.enabled):
            return []
        faults = []
        if unit and is_narrower(unit, self.narrowest_unit):
            faults.append(
                f"ε would protect one {unit}, not a whole {self.narrowest_unit} (name each image's patient in "
                f"the data, or accept that with policy.narrowest_unit: {unit})"
            )
        if placement_of(plan).trusts_coordinator and not self.allow_coordinator_noise:
            faults.append("the coordinator would add the noise (policy.allow_coordinator_noise)")
        if placement_of(plan).shares_noise and plan.colluders < self.min_colluders:
            faults.append(
                f"ε would hold only against {placement_of(plan).against} (policy.min_colluders is {self.min_colluders})"
            )
        return faults

    def allows_host(self, url: str) -> bool:
        """Whether the site may contact this address."""
        return _host_of(url) in self.allowed_hosts

    def fewest_hospitals(self, plan: Plan) -> int:
        """One hospital's own sites have nothing to hide from each other."""
        shared = plan.settings.kind == "joint" and len(plan.hospitals) > 1
        return self.min_hospitals if shared else 1


def hosts_contacted(plan: Plan, member: Member, weights: Path | None = None) -> set[str]:
    """Whom the plan makes this site contact, besides the coordinator.

    Weights that the coordinator hands over need no download, unless they are missing from the folder `weights`.
    """
    hosts = _ledger_hosts(plan, member)
    for model in _models(plan):
        digest = handed_digest(model)
        if digest is None or (weights and not (weights / f"{digest}.safetensors").exists()):
            hosts |= download_hosts(model)
    return hosts


def _models(plan: Plan) -> list[ModelSettings]:
    """Scoring another hospital's head takes that hospital's public backbone, so a site may need them all."""
    return [plan.model_of(group) for group in plan.groups]


def _ledger_hosts(plan: Plan, member: Member) -> set[str]:
    ledger = plan.settings.ledger
    return {_host_of(rpc) for rpc in (ledger.rpc, ledger.hospital_rpc.get(member.hospital)) if rpc}


def _host_of(url: str) -> str:
    return urlsplit(url).hostname or url
