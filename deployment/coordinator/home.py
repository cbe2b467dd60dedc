"""The coordinator's folder: its keys, the admitted sites' cards, the chain and a run folder per study."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock
from pydantic import Field

from deployment.link import certificates, lifetime
from deployment.link.cards import Consortium, Endpoint, SiteCard
from deployment.link.plans import cached_plan
from fedward_core.errors import PlanError, StudyError
from fedward_core.files import append_line, write_atomically
from fedward_core.folders import RunFolder
from fedward_core.identity import Identity
from fedward_core.plan import Party, Plan
from fedward_core.schema import Schema

_STUDY_NAME = re.compile(r"\w[\w.-]{0,99}")


class _Roster(Schema):
    format: Literal[1] = 1
    cards: dict[str, SiteCard] = Field(default_factory=dict)


@dataclass(frozen=True)
class CoordinatorHome:
    """The folder that `fedward coordinator init` made."""

    folder: Path

    @classmethod
    def create(cls, folder: Path, gateway: Endpoint) -> Self:
        home = cls(lifetime.new_private_folder(folder))
        Identity.generate().save(home.identity_file)
        write_atomically(folder / "roster.json", _Roster().model_dump_json())
        home.certify(gateway)
        return home

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not (folder / "roster.json").is_file():
            raise StudyError(f"{folder} is not a coordinator's. Make one with `fedward coordinator init`.")
        return cls(folder.resolve())

    def certify(self, gateway: Endpoint) -> None:
        """Make the gateway's key, and the public file by which sites find and recognise it."""
        certificates.make_key(self.folder, serves=gateway.host)
        identity = self.identity
        Consortium(
            party=Party(address=identity.address, public_key=identity.public_key),
            certificate=certificates.certificate_in(self.folder),
            gateway=gateway,
        ).signed(identity).save(self.consortium_file)

    @property
    def identity_file(self) -> Path:
        return self.folder / "identity.json"

    @property
    def identity(self) -> Identity:
        return Identity.load(self.identity_file)

    @property
    def consortium_file(self) -> Path:
        return self.folder / "consortium.json"

    @property
    def consortium(self) -> Consortium:
        return Consortium.load(self.consortium_file)

    @property
    def cards(self) -> dict[str, SiteCard]:
        """By site. The same object for as long as the file is unchanged."""
        found = (path := self.folder / "roster.json").stat()
        return _read_roster(path, (found.st_ino, found.st_mtime_ns, found.st_size)).cards

    def card(self, site: str) -> SiteCard:
        if site not in (cards := self.cards):
            raise PlanError(
                f'"{site}" is not one of the admitted sites, {list(cards)}. Invite it, or admit its card.'
            )
        return cards[site]

    def admit(self, card: SiteCard) -> None:
        """A site's later card replaces its earlier one, but no card takes another site's name or keys."""
        site = card.party
        with self._changing_roster() as cards:
            for name, known in cards.items():
                same_keys = known.party.address == site.address or known.certificate == card.certificate
                if (name == site.name) != same_keys or (same_keys and known.party.address != site.address):
                    raise PlanError(
                        f'The card of "{site.name}" clashes with that of "{name}": a name goes with one set of '
                        "keys. Rename the site, or first use `fedward coordinator dismiss`."
                    )
            cards[site.name] = card

    def dismiss(self, site: str) -> None:
        self.card(site)
        with self._changing_roster() as cards:
            del cards[site]

    def run_folder(self, study: str) -> Path:
        if not _STUDY_NAME.fullmatch(study):
            raise PlanError(
                f"{study!r:.120} cannot name a study. Use up to 100 letters, digits, - _ and dots."
            )
        return self.folder / "studies" / study

    def issued(self, study: str) -> Path:
        if (run := self.run_folder(study)) not in (runs := self.runs()):
            raise StudyError(f'There is no study "{study}". Those issued: {[each.name for each in runs]}.')
        return run

    def runs(self) -> list[Path]:
        """The issued studies' folders, oldest plan first."""
        runs = [run for run in map(RunFolder, self.folder.glob("studies/*/")) if run.exists()]
        return [run.path for run in sorted(runs, key=lambda run: run.plan_file.stat().st_mtime)]

    def plan_of(self, run: Path) -> Plan:
        return cached_plan(RunFolder(run).plan_file)

    def plans_naming(self, site: str) -> dict[Path, Plan]:
        """By run folder. A later site of the same name has other keys, and is no member."""
        card = self.cards.get(site)
        plans = {run: self.plan_of(run) for run in self.runs()}
        return {
            run: plan
            for run, plan in plans.items()
            if card and plan.public_keys.get(site) == card.party.public_key
        }

    @property
    def journal(self) -> Path:
        return self.folder / "log.jsonl"

    def log(self, event: str, **details: object) -> None:
        with suppress(OSError):  # A full disk must not take the gateway down with it.
            append_line(self.journal, json.dumps({"time": time.time(), "event": event, **details}))

    @contextmanager
    def _changing_roster(self) -> Iterator[dict[str, SiteCard]]:
        with FileLock(self.folder / "roster.lock", timeout=30):
            yield (cards := dict(self.cards))
            write_atomically(self.folder / "roster.json", _Roster(cards=cards).model_dump_json(indent=2))


@lru_cache(maxsize=1)
def _read_roster(path: Path, _version: tuple[int, ...]) -> _Roster:
    return _Roster.model_validate_json(path.read_bytes())
