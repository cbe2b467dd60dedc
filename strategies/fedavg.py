"""FedAvg within one group (Stephanie et al., Algorithm 1), with every update checked against the ledger."""

import random
from typing import Protocol

import numpy as np
from flwr.app import Message
from flwr.serverapp import Grid

from contracts.ledger import Version
from fedward_core import messages
from fedward_core.encoding import capacity_of
from fedward_core.errors import IntegrityError, RangeError
from fedward_core.messages import Close, SealedKeys, Train
from fedward_core.plan import Member
from fedward_core.store import digest_of
from fedward_core.versions import Aggregate, RoundTerms, Update
from strategies import retention
from strategies.base import StudyStrategy
from strategies.study import Study


class RunningSum(Protocol):
    def add(self, payload: bytes, /) -> None: ...

    def to_bytes(self) -> bytes: ...


class PlainSum:
    def __init__(self, length: int) -> None:
        self._total = np.zeros(length)

    def add(self, payload: bytes) -> None:
        if (
            len(payload) != 4 * len(self._total)
            or not np.isfinite(values := np.frombuffer(payload, "<f4")).all()
        ):
            raise IntegrityError(f"The update is not {len(self._total)} finite values.")
        self._total += values

    def to_bytes(self) -> bytes:
        return self._total.astype("<f4").tobytes()


class HospitalFedAvg(StudyStrategy):
    """Each round, k random sites of `group` train, and their updates are summed, weighted by size.

    Sites weight their own updates and divide the sum, so that the same steps serve when it is encrypted.
    """

    def __init__(self, study: Study, group: str) -> None:
        super().__init__(study)
        self.group = group
        self._kept = [version for version in study.ledger.versions(group) if not version.pruned]
        self._sum: tuple[Update, RunningSum] | None = None
        self._contributors: list[str] = []

    @property
    def groups(self) -> list["HospitalFedAvg"]:
        return [self]

    @property
    def latest(self) -> Version | None:
        return self._kept[-1] if self._kept else None

    def open_round(self, round_: int) -> list[Message]:
        """Every site is sent the latest version to verify and attest; the chosen ones also train."""
        study, removed = self.study, self.study.ledger.removed(self.group)
        self._terms = RoundTerms(
            study=study.plan.study_id,
            group=self.group,
            round=round_,
            parent=self.latest.digest if self.latest else study.plan.study_id,
            key_epoch=len(removed),
            capacity=capacity_of(study.plan, self.group),
        )
        self._sum, self._contributors, self._posted = None, [], dict[str, str]()
        self._chosen, parent = self._choose(round_), self._latest_bytes()
        instructions = (
            Train(
                route=study.route(site),
                terms=self._terms,
                chosen=site.name in self._chosen,
                keys=self.keys_for(site),
            )
            for site in study.present(study.plan.trainers_of(self.group))
        )
        return [study.message(instruction, parent) for instruction in instructions]

    def absorb(self, site: str, reply: Message) -> None:
        """Add an update to the sum as it arrives. Only its digest, on the ledger, is kept."""
        content = messages.blob_in(reply)
        if content is None or site not in self._chosen or site in self._contributors:
            return
        try:
            update = self._verified(site, content)
            first, total = self._sum or (update.model_copy(update={"payload": b""}), self.new_sum(update))
            if (update.length, update.carry) != (first.length, first.carry):
                raise IntegrityError("It began from another state than the updates before it.")
            total.add(update.payload)
        except (IntegrityError, RangeError) as error:
            self.study.log.note(f"{site}'s update for round {self._terms.round} is rejected. {error}")
            return
        self._sum = first, total
        self._contributors.append(site)

    def shortfall(self) -> str | None:
        """Why the round cannot be made from the updates so far, if it cannot."""
        plan = self.study.plan
        sites, hospitals = len(self._contributors), len({plan.member(s).hospital for s in self._contributors})
        if sites < plan.settings.training.min_sites or hospitals < plan.min_hospitals:
            return (
                f'"{self.group}" has updates from {sites} sites at {hospitals} hospitals; the plan demands '
                f"{plan.settings.training.min_sites} and {plan.min_hospitals}."
            )
        if len(self.study.ledger.removed(self.group)) != self._terms.key_epoch:
            return f'A site left "{self.group}" during the round, and it holds the round\'s key.'
        if self.latest and not self.is_final():
            return f'Too few sites of "{self.group}" attested round {self.latest.round} for it to be final.'
        return None

    def close_round(self) -> bytes:
        """Make the round's one aggregate, save it, and only then record it."""
        assert self._sum is not None, "shortfall() comes first"
        (first, total), terms, study = self._sum, self._terms, self.study
        contributors, self._sum = tuple(sorted(self._contributors)), None
        payload = self.finish_sum(total, first)
        content = Aggregate(
            terms=terms, contributors=contributors, length=first.length, carry=first.carry, payload=payload
        ).to_bytes()
        digest = study.store.put(content)
        study.ledger.post_model(self.group, terms.round, digest, terms.parent, contributors)
        self._kept = retention.prune(
            study, [*self._kept, Version(self.group, terms.round, digest, terms.parent)]
        )
        return content

    def closing_messages(self) -> list[Message]:
        study, last = self.study, self._latest_bytes()
        sites = study.present(study.plan.sites_of(self.group))
        return [
            study.message(Close(route=study.route(site), keys=self.keys_for(site)), last) for site in sites
        ]

    def is_final(self) -> bool:
        version = self.latest and self.study.ledger.model(self.group, self.latest.round)
        return bool(version and version.final)

    def keys_for(self, site: Member) -> SealedKeys | None:
        return None

    def relay_keys(self, grid: Grid) -> None:
        """Nothing is encrypted, so there are no keys."""

    def new_sum(self, first: Update) -> RunningSum:
        return PlainSum(first.length)

    def finish_sum(self, total: RunningSum, first: Update) -> bytes:
        return total.to_bytes()

    def _verified(self, site: str, content: bytes) -> Update:
        if site not in self._posted:
            self._posted = self.study.ledger.updates(self.group, self._terms.round)
        if self._posted.get(site) != digest_of(content):
            raise IntegrityError("Its hash is not the one that the site posted on the ledger.")
        update = Update.from_bytes(content)
        if (update.terms, update.site) != (self._terms, site):
            raise IntegrityError("It was made for another study, round or site.")
        return update

    def _choose(self, round_: int) -> set[str]:
        """k sites, the same on a retry. Hospitals not yet drawn go first, up to the plan's minimum."""
        plan = self.study.plan
        sites = self.study.present(plan.trainers_of(self.group))
        random.Random(f"{plan.settings.seed} {self.group} {round_}").shuffle(sites)
        one_each = list({site.hospital: site for site in sites}.values())[: plan.min_hospitals]
        drawn = list(dict.fromkeys(site.name for site in (*one_each, *sites)))
        return set(drawn[: plan.settings.training.sites_per_round])

    def _latest_bytes(self) -> bytes | None:
        return self.study.store.get(self.latest.digest) if self.latest else None
