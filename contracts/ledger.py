"""The ledger as one party uses it. Every write returns once mined, and may safely be repeated."""

import functools
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate, Literal

import numpy as np
from pydantic import TypeAdapter, ValidationError

from contracts.anchor import Anchor, Mark
from contracts.contract import Contract, deploy, node_of
from contracts.history import VERSION_EVENTS, AgreedWeights, History, Names, Version, pack_counts
from contracts.own_records import OwnRecords, signed_calls
from contracts.terms import Deployment, chains_of, group_number, millionths, seat_of
from fedward_core.errors import LedgerError
from fedward_core.identity import Identity
from fedward_core.plan import Plan
from fedward_core.settings import Hex32

__all__ = ["AgreedWeights", "Anchor", "Deployment", "Ledger", "OwnRecords", "Standing", "Version", "deploy"]

Standing = Literal["unknown", "invited", "registered", "removed"]
_STANDINGS: tuple[Standing, ...] = ("unknown", "invited", "registered", "removed")
COUNTS_PART_BYTES = 120_000
"""geth refuses a transaction of over 128 KiB."""
_DIGEST = TypeAdapter(Hex32)


def _timed[**P, R](method: Callable[Concatenate[Ledger, P], R]) -> Callable[Concatenate[Ledger, P], R]:
    @functools.wraps(method)
    def timed(ledger: Ledger, /, *arguments: P.args, **named: P.kwargs) -> R:
        started = time.perf_counter()
        try:
            return method(ledger, *arguments, **named)
        finally:
            with ledger._clock:
                ledger.seconds += time.perf_counter() - started

    return timed


class Ledger:
    """One party's client of a study's contracts. Without an identity it can only read."""

    def __init__(self, plan: Plan, deployment: Deployment, rpc: str, identity: Identity | None) -> None:
        self.plan = plan
        self.deployment = deployment
        self.seconds = 0.0
        """The time spent in this object's methods so far."""
        self._identity = identity
        self._clock = threading.Lock()
        self._names = Names(plan)
        self._chains = {
            terms.hospital: Contract(
                node_of(plan, terms.hospital, rpc), terms, deployment.location(terms.hospital)
            )
            for terms in chains_of(plan)
        }
        self._consortium = self._chains[None]
        self._member = next(
            (site for site in plan.members if identity and site.address == identity.address), None
        )

    @property
    def contracts(self) -> list[Contract]:
        """The contracts that this party uses: the consortium's and its hospital's. The coordinator uses all."""
        if self._identity and self._identity.address == self.plan.coordinator.address:
            return list(self._chains.values())
        own = self._member and self._chains.get(self._member.hospital)
        return [self._consortium, own] if own else [self._consortium]

    @property
    def signer(self) -> Identity:
        """The party's keys."""
        if self._identity is None:
            raise LedgerError("This ledger was opened to read. Open it with a party's key to write.")
        return self._identity

    @_timed
    def verify(self) -> None:
        """Check that the coordinator deployed the shipped code, on this plan's terms."""
        for contract in self.contracts:
            contract.verify()

    @_timed
    def head(self) -> Anchor:
        """The latest block of each chain, to remember and later `require`."""
        return Anchor(marks=tuple(map(Mark.of, self.contracts)))

    @_timed
    def require(self, anchor: Anchor) -> None:
        """Raise IntegrityError unless the chains still hold what `head` once returned."""
        for mark in anchor.marks:
            mark.require_at(self._chains.get(mark.hospital, self._consortium).node)

    @_timed
    def own_records(self, after: Anchor | None = None) -> OwnRecords:
        """What this site has signed, in the whole study or only in the blocks that follow `after`."""
        records = OwnRecords()
        seen = {mark.hospital: mark.block for mark in after.marks} if after else {}
        for contract in self.contracts:
            where = contract.location
            first_block = max(where.first_block, seen.get(contract.terms.hospital, 0) + 1)
            for call in signed_calls(contract.node, self.signer.address, where.address, first_block):
                records.add(*call)
        return records

    # Membership. The consortium's contract decides; a hospital's own follows it.

    @_timed
    def register(self) -> None:
        """Take this site's seat, on the terms in the plan."""
        if (site := self._member) is None:
            raise LedgerError(f"No site in the plan has the address {self.signer.address}. Amend the plan.")
        terms = site.name, bytes.fromhex(site.public_key), site.size
        for contract in self.contracts:
            contract.write(self.signer, f"the registration of {site.name}", "register", *terms)

    @_timed
    def standing(self, site: str) -> Standing:
        """Whether a site is invited, registered or removed, or not on the ledger at all."""
        address = next((member.address for member in self.plan.members if member.name == site), None)
        return _STANDINGS[self._consortium.read("standing", address)] if address else "unknown"

    @_timed
    def removed(self, group: str | None = None) -> frozenset[str]:
        """The sites that were revoked or withdrew."""
        names = frozenset(map(self._names.of, self._consortium.read("removed")))
        return names if group is None else names & {site.name for site in self.plan.sites_of(group)}

    @_timed
    def vote_add(self, site: str) -> None:
        """Cast this hospital's vote to admit a site that an amendment added."""
        newcomer = self.plan.member(site)
        for contract in self.contracts:
            if contract.terms.hospital in (None, newcomer.hospital):
                contract.write(
                    self.signer, f"the vote to add {site}", "voteAdd", seat_of(self.plan, newcomer)
                )

    @_timed
    def vote_revoke(self, site: str) -> None:
        """Cast this hospital's vote to remove a site for good."""
        self._write(f"the vote to revoke {site}", "voteRevoke", self.plan.member(site).address)

    @_timed
    def withdraw(self) -> None:
        """Leave the study for good. A site that is only invited may do so too."""
        for contract in self.contracts:
            contract.write(self.signer, "the withdrawal", "withdraw")

    # Training, on the group's own chain if it has one.

    @_timed
    def post_update(self, group: str, round: int, digest: str, parent: str, epsilon: float | None) -> None:
        """Record this site's update, and attest `parent`, the model that it trained from."""
        self._follow_removals(group)
        record = round, _bytes(digest), _bytes(parent), millionths(epsilon)
        self._write_in(group, f"the update for round {round}", "postUpdate", *record)

    @_timed
    def attest(self, group: str, round: int, digest: str) -> None:
        """Record that this site was shown the recorded version, and accepts it."""
        self._follow_removals(group)
        self._write_in(group, f"the attestation of round {round}", "attest", round, _bytes(digest))

    @_timed
    def refuse(self, group: str, round: int, digest: str) -> None:
        """Record that this site refuses a version that is not yet final. It can then never attest it."""
        if self.plan.contract == 1:
            raise LedgerError(
                f"The refusal of round {round} cannot be recorded: release 0.1 issued this study, and its "
                "contract has no refusals. Issue a new plan."
            )
        self._follow_removals(group)
        self._write_in(group, f"the refusal of round {round}", "refuse", round, _bytes(digest))

    @_timed
    def updates(self, group: str, round: int) -> dict[str, str]:
        """The digest of each site's update in a round."""
        sites = self.plan.trainers_of(group)
        digests = self._read_in(group, "updates", round, [site.address for site in sites])
        return {site.name: digest.hex() for site, digest in zip(sites, digests, strict=True) if any(digest)}

    @_timed
    def post_model(
        self, group: str, round: int, digest: str, parent: str, contributors: Sequence[str]
    ) -> None:
        """As coordinator, record a round's version and the sites whose updates it sums."""
        what = f"the model for round {round}"
        addresses = self._addresses(contributors)
        if group in self._chains and self._removed_from(self._consortium) & set(addresses):
            raise LedgerError(f"The ledger refused {what}: a contributor was revoked or has withdrawn.")
        self._write_in(group, what, "postModel", round, _bytes(digest), _bytes(parent), addresses)

    @_timed
    def model(self, group: str, round: int) -> Version | None:
        """A round's version, even a refused one, with its contributors. Only `versions` says who judged it."""
        if self.plan.contract == 1:
            return self._from_first_contract(group, *self._read_in(group, "model", round))
        return self._version(group, *self._read_in(group, "modelOf", round))

    @_timed
    def latest(self, group: str) -> Version | None:
        """The newest version that was not refused, final or not, as `model` gives it."""
        if self.plan.contract == 1:
            return self._from_first_contract(group, *self._read_in(group, "latest"))
        return self._version(group, *self._read_in(group, "newestModel"))

    @_timed
    def versions(self, group: str) -> list[Version]:
        """All of a group's versions in order, with the pruned and refused ones. It reads every event."""
        events = self._chain_of(group).events("ModelPosted", *VERSION_EVENTS)
        return History.of(self.plan, events).versions(group)

    @_timed
    def prune(self, group: str, rounds: Iterable[int]) -> None:
        """As coordinator, record that the store no longer keeps these rounds' versions."""
        if listed := list(rounds):
            self._write_in(group, f"the pruning of rounds {listed}", "prune", listed)

    # Results, on the consortium's chain.

    @_timed
    def publish_model(self, group: str, digest: str) -> None:
        """Vouch for the finished model of this site's group."""
        self._write(
            f"the finished model of {group}", "publishModel", group_number(self.plan, group), _bytes(digest)
        )

    @_timed
    def published_model(self, group: str) -> str | None:
        """The id of a group's finished model, once a majority vouches for it."""
        digest = self._consortium.read("published", group_number(self.plan, group))
        return digest.hex() if any(digest) else None

    @_timed
    def post_counts(self, counts: np.ndarray, epsilon: float | None) -> None:
        """Publish this site's tuning counts, in several transactions if they are long."""
        packed = pack_counts(counts)
        spent = millionths(epsilon)
        size = len(packed) if self.plan.contract == 1 else COUNTS_PART_BYTES
        *leading, last = (packed[start : start + size] for start in range(0, len(packed), size))
        if leading:
            self.post_epsilon(epsilon)  # The first part already releases some counts.
        for number, part in enumerate(leading):
            self._write("the tuning counts", "postCountsPart", number, part)
        self._write("the tuning counts", "postCounts", last, spent)

    @_timed
    def counts(self) -> dict[str, np.ndarray]:
        """Each site's published tuning counts."""
        return History.of(self.plan, self._consortium.events("CountsPartPosted", "CountsPosted")).counts()

    @_timed
    def attest_weights(
        self, weights: Sequence[float], model_ids: Sequence[str], sites: Sequence[str]
    ) -> None:
        """Cast this hospital's vote for the weights that the counts of `sites` choose."""
        record = np.asarray(weights, "<f8").tobytes(), list(map(_bytes, model_ids)), self._addresses(sites)
        self._write("the ensemble weights", "attestWeights", *record)

    @_timed
    def final_weights(self) -> AgreedWeights | None:
        """The ensemble weights, once a majority of hospitals agrees on them."""
        return History.of(self.plan, self._consortium.events("WeightsFinal")).final_weights()

    @_timed
    def post_epsilon(self, epsilon: float | None) -> None:
        """Record this site's ε so far. None says that privacy is off."""
        self._write(f"ε = {epsilon}", "postEpsilon", millionths(epsilon))

    @_timed
    def epsilons(self) -> dict[str, float]:
        """Each site's latest recorded ε."""
        return History.of(
            self.plan, (each for chain in self.contracts for each in chain.events("Spent"))
        ).epsilons()

    # Rewards.

    @_timed
    def close(self) -> None:
        """End training and fix the shares. A site may do so after 30 days without a new model."""
        for contract in self.contracts:
            contract.write(self.signer, "closing the study", "close")

    @_timed
    def reward(self, site: str) -> int:
        """The site's share in wei, claimed or not. It is fixed once the study closes."""
        return self._consortium.read("reward", self.plan.member(site).address)

    @_timed
    def claim(self) -> None:
        """Collect this party's share of the reward pool."""
        self._write("the claim", "claim")

    def _chain_of(self, group: str) -> Contract:
        return self._chains.get(group, self._consortium)

    def _write(self, what: str, function: str, *arguments: object) -> None:
        self._consortium.write(self.signer, what, function, *arguments)

    def _write_in(self, group: str, what: str, function: str, *arguments: object) -> None:
        self._chain_of(group).write(self.signer, what, function, group_number(self.plan, group), *arguments)

    def _read_in(self, group: str, function: str, *arguments: object) -> Any:
        return self._chain_of(group).read(function, group_number(self.plan, group), *arguments)

    def _version(
        self,
        group: str,
        digest: bytes,
        parent: bytes,
        round: int,
        final: bool,
        refused: bool,
        pruned: bool,
        contributors: Sequence[str],
    ) -> Version | None:
        if not any(digest):
            return None
        names = self._names.in_order(contributors)
        return Version(
            group, round, digest.hex(), parent.hex(), names, final=final, pruned=pruned, refused=refused
        )

    def _from_first_contract(
        self, group: str, digest: bytes, parent: bytes, round: int, _: int, final: bool, pruned: bool
    ) -> Version | None:
        """Version 1 of the contract has no refusals, and names the contributors only in an event."""
        posted = (event.values for event in self._chain_of(group).events("ModelPosted"))
        place = group_number(self.plan, group), round
        contributors = next((values[-1] for values in posted if values[:2] == place), ())
        return self._version(group, digest, parent, round, final, False, pruned, contributors)

    def _addresses(self, sites: Iterable[str]) -> list[str]:
        return sorted(self.plan.member(site).address for site in sites)

    def _removed_from(self, contract: Contract) -> set[str]:
        return {address.lower() for address in contract.read("removed")}

    def _follow_removals(self, group: str) -> None:
        """One chain cannot read another, so a hospital's sites copy the consortium's removals to its chain."""
        if group not in self._chains or not (gone := self._removed_from(self._consortium)):
            return
        own = self._chains[group]
        for address in gone - self._removed_from(own):
            if own.read("standing", address):
                own.write(self.signer, f"the removal of {self._names.of(address)}", "voteRevoke", address)


def _bytes(digest: str) -> bytes:
    try:
        return bytes.fromhex(_DIGEST.validate_python(digest))
    except ValidationError:
        raise LedgerError(f"{digest!r:.80} is not a digest of 64 lower-case hex digits.") from None
