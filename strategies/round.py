"""One round of one group: choosing its sites, checking their updates and adding them up.

Sites weight their own updates and divide the sum, so the same steps serve whether or not it is encrypted.
"""

import random
from collections.abc import Collection, Iterable

from flwr.app import Message

from fedward_core import messages
from fedward_core.aggregation import aggregation_of
from fedward_core.encoding import capacity_of
from fedward_core.errors import IntegrityError, RangeError, StaleError
from fedward_core.events import Event
from fedward_core.flower.replies import SILENT
from fedward_core.messages import Train
from fedward_core.pairing import MaskKey, pairing_of
from fedward_core.plan import Member
from fedward_core.rounds import kind_of
from fedward_core.store import digest_of
from fedward_core.versions import RoundTerms, Update
from strategies.group import Group
from strategies.tally import Tally


class Round:
    """One object serves all attempts at a round, since a masked round's members are fixed once sites answer."""

    def __init__(self, group: Group, number: int) -> None:
        self.group = group
        self._study, self._plan = group.study, group.study.plan
        self.terms = RoundTerms(
            study=self._plan.study_id,
            group=group.name,
            round=number,
            parent=group.latest.digest if group.latest else self._plan.study_id,
            key_epoch=group.key_epoch(),
            capacity=capacity_of(self._plan, group.name),
        )
        self._is_masked = aggregation_of(self._plan).fixes_members
        self._parent = group.latest_bytes()
        self._tally = Tally(self._plan)
        self._chosen: list[str] = []
        self._ready: set[str] = set()
        self._mask_keys: dict[str, MaskKey] = {}
        self._posted: dict[str, str] = {}
        self._rejected: set[str] = set()
        self._attempts = 0
        self._requests = 0
        """How many of the attempts asked for updates."""

    def roll_call(self) -> list[Message]:
        """Before a masked round's members are fixed: have the chosen sites train and say that they are ready.

        A quick round skips this, and relies on those who answered last.
        """
        if not self._is_masked or self.terms.members:
            return []
        self._choose(first=self._ready)
        answering = self._study.attendance.answering.intersection(self._chosen)
        if not kind_of(self._plan, self.terms).is_long and self._suffice(answering):
            self._fix_members(answering)
            return []
        sites = [self._plan.member(name) for name in self._chosen if name not in self._ready]
        return [self._message(site, "prepare", self._parent) for site in sites]

    def note_ready(self, site: str) -> None:
        self._ready.add(site)

    def requests(self) -> list[Message]:
        """The chosen sites are asked for their updates. The others verify and attest the latest version."""
        if not self._is_masked:
            self._choose(first=self._tally.sites)
        elif not self.terms.members and self._suffice(self._ready.intersection(self._chosen)):
            self._fix_members(self._ready.intersection(self._chosen))
        uploaders = self.terms.members if self._is_masked else self._chosen
        self._attempts += 1
        self._requests += bool(uploaders)
        outgoing = []
        for site in self._study.present(self._plan.trainers_of(self.group.name)):
            if site.name not in self._chosen:
                outgoing.append(self._message(site, "attest", self._parent))
            elif site.name in uploaders and site.name not in self._tally.sites:
                has_draft = site.name in self._ready and self._requests == 1
                outgoing.append(self._message(site, "upload", None if has_draft else self._parent))
        return outgoing

    @property
    def optional(self) -> set[str]:
        """Silent sites whose answer the round does not need. It does need them while its parent lacks attestations."""
        if self._attempts > 1 and not self.group.is_final():
            return set()
        trainers = {site.name for site in self._plan.trainers_of(self.group.name)}
        return (self._study.attendance.silent & trainers) - set(self._chosen)

    def absorb(self, site: str, reply: Message) -> None:
        """Add an update to the sum as it arrives. Only its digest, on the ledger, is kept."""
        content = messages.blob_in(reply)
        if content is None or site not in self._chosen or site in self._tally.sites:
            return
        try:
            self._tally.add(self._verified(site, content))
        except (IntegrityError, RangeError) as error:
            self._reject(site, str(error))

    def shortfall(self) -> str | None:
        """Why the round cannot be made from the updates so far, if it cannot."""
        plan, number = self._plan, self.terms.round
        answered = self._tally.contributors or ([] if self.terms.members else sorted(self._ready))
        if missing := sorted(set(self.terms.members) - set(answered)):
            return f"Round {number} is waiting for {', '.join(missing)}. Its masks cancel only with their updates."
        if not self._suffice(self._tally.contributors):
            absent = [site.name for site in plan.trainers_of(self.group.name) if site.name not in answered]
            needed, had = f"{plan.min_hospitals} hospitals", len(self._hospitals(answered))
            if had >= plan.min_hospitals or plan.min_hospitals == 1:
                needed, had = f"updates from {plan.settings.training.min_sites} of its sites", len(answered)
            return f"Round {number} is waiting for {', '.join(absent)}. It needs {needed}, and {had} have answered."
        if self.is_outdated():
            return f"A site left during round {number}, and it holds that round's key."
        if not self.group.is_final():
            return f"Round {number} is waiting for more hospitals to attest the round before it."
        return None

    def is_outdated(self) -> bool:
        """Whether the group's key or latest version has changed since the round began."""
        parent = self.group.latest.digest if self.group.latest else self._plan.study_id
        return (self.group.key_epoch(), parent) != (self.terms.key_epoch, self.terms.parent)

    def give_up(self, failures: dict[str, str]) -> str | None:
        """Why the round is better skipped than waited for, if it is. What sites have paid for it stays charged."""
        trainers = [site.name for site in self._study.present(self._plan.trainers_of(self.group.name))]
        if stale := {site for site in trainers if failures.get(site) == StaleError.code}:
            return self._give_up_on_stale(stale, trainers)
        if self.terms.round == self._plan.settings.rounds and not self.group.has_trained():
            return None  # No later round could make up for it.
        missing = set(self.terms.members) - set(self._tally.contributors)
        if not missing or (self._requests < 2 and any(failures.get(site) != SILENT for site in missing)):
            return None
        attendance = self._study.attendance
        malformed = missing - failures.keys()
        first_fault = bool(malformed) and not any(attendance.spoiled[site] for site in malformed)
        if not first_fault and not self._suffice(set(trainers) - missing):
            return None
        for site in missing:
            attendance.blame(site, self.terms.round)
        return f"it has no good update from {', '.join(sorted(missing))}, and no partial sum can be opened"

    def _give_up_on_stale(self, stale: set[str], trainers: list[str]) -> str | None:
        """Some sites have answered this round on other terms. If they are a minority, they count as spoiling it."""
        attendance = self._study.attendance
        if len(stale) < len((self._tally.sites | self._ready) - stale):
            if any(attendance.spoiled[site] >= 2 for site in stale) and not self._suffice(
                set(trainers) - stale
            ):
                return None
            for site in stale:
                attendance.blame(site, self.terms.round)
        return f"{', '.join(sorted(stale))} had answered it for other members or another key"

    def close(self) -> bytes:
        """Make the round's one aggregate, and record it."""
        for site in self._tally.sites - set(self._tally.contributors):
            self._reject(site, "Its length or starting state differs from the others'.")
        return self.group.record(self._tally.finish())

    def _message(self, site: Member, task: str, parent: bytes | None) -> Message:
        uploads = task == "upload"
        instruction = Train.model_validate(
            {
                "route": self._study.route(site),
                "terms": self.terms if uploads else self.terms.without_members(),
                "task": task,
                "keys": self.group.keys_for(site),
                "mask_keys": self._mask_keys if uploads else {},
            }
        )
        return self._study.message(instruction, parent)

    def _verified(self, site: str, content: bytes) -> Update:
        if site not in self._posted:
            self._posted = self._study.ledger.updates(self.group.name, self.terms.round)
        if self._posted.get(site) != digest_of(content):
            raise IntegrityError("Its hash is not the one that the site posted on the ledger.")
        update = Update.from_bytes(content)
        if (update.terms, update.site) != (self.terms, site):
            raise IntegrityError("It was made for another study, round or site.")
        return update

    def _reject(self, site: str, reason: str) -> None:
        if site not in self._rejected:
            self._rejected.add(site)
            text = f"{site}'s update for round {self.terms.round} is rejected. {reason}"
            self._study.log.add(Event(kind="rejected", site=site, round=self.terms.round, text=text))

    def _choose(self, *, first: Collection[str]) -> None:
        """Draw k sites by the plan's seed, starting with `first`. Doubtful sites are drawn only if needed."""
        plan, attendance, number = self._plan, self._study.attendance, self.terms.round
        sites = self._study.present(plan.trainers_of(self.group.name))
        if self._is_masked:
            sites = [site for site in sites if site.name in attendance.mask_keys]
        random.Random(f"{plan.settings.seed} {self.group.name} {number}").shuffle(sites)
        reliable = [
            site for site in sites if site.name in first or not attendance.is_doubtful(site.name, number)
        ]
        if self._suffice(site.name for site in reliable):
            sites = reliable
        sites.sort(key=lambda site: (site.name not in first, site.name not in attendance.answering))
        one_per_hospital: dict[str, Member] = {}
        for site in sites:
            one_per_hospital.setdefault(site.hospital, site)
        drawn = dict.fromkeys([*list(one_per_hospital.values())[: plan.min_hospitals], *sites])
        self._chosen = [site.name for site in drawn][: plan.settings.training.sites_per_round]

    def _fix_members(self, sites: Collection[str]) -> None:
        self._chosen = sorted(sites)
        self._mask_keys = {site: self._study.attendance.mask_keys[site] for site in self._chosen}
        fixed = {"members": tuple(self._chosen), "pairing": pairing_of(self._plan, self._mask_keys)}
        self.terms = self.terms.model_copy(update=fixed)

    def _suffice(self, sites: Iterable[str]) -> bool:
        names = list(sites)
        enough_sites = len(names) >= self._plan.settings.training.min_sites
        return enough_sites and len(self._hospitals(names)) >= self._plan.min_hospitals

    def _hospitals(self, sites: Iterable[str]) -> set[str]:
        return {self._plan.member(site).hospital for site in sites}
