"""A site's home: its settings, keys, budget, approved plans and logs. Only its owner can read it."""

import json
import time
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

import yaml
from platformdirs import user_cache_path
from pydantic import Field

from clients.budget import Budget
from clients.budget.accounts import Account
from clients.budget.totals import Totals
from clients.policy import Policy
from fedward_core import loopback
from fedward_core.data.catalogue import Catalogue
from fedward_core.errors import PolicyError, StudyError
from fedward_core.files import append_line, is_present, write_atomically
from fedward_core.folders import StudyFolder
from fedward_core.identity import Identity
from fedward_core.logs import newest_first
from fedward_core.plan import Member, Name, Party, Plan
from fedward_core.schema import Schema
from fedward_core.settings import MAX_SITES, DataSettings
from fedward_core.store import digest_of
from fedward_core.unit import Unit

_BUDGET = "budget.sqlite"
_CONFIRMED = "confirmed.json"


class SiteSettings(Schema):
    """`site.yaml`, which the site's administrator edits."""

    format: Literal[1] = 1
    name: Name
    hospital: Name
    data: DataSettings = DataSettings()
    policy: Policy = Policy()
    cache: str | None = None
    """Where frozen features are kept. Empty means `cache` in the home."""
    simulated: bool = False
    """Set by a simulation for the homes that it makes."""


class Services(Schema):
    """Where this machine reaches the consortium's chain and the dealer, while they are up."""

    rpc: str
    dealer_port: int
    dealer_host: str = loopback.HOST
    other_dealers: dict[str, int] = Field(default_factory=dict)
    """The port of each dealer that a third organisation runs, by its public key."""

    def are_own_users(self) -> bool:
        """Whether this user's own process listens for the chain."""
        return loopback.own_user_listens(urlsplit(self.rpc).port or 0)


class _Confirmed(Schema):
    format: Literal[1] = 1
    keys: dict[str, str | None]
    """The hospital that each confirmed address and public key belong to. Empty for a party that is no site."""


@dataclass(frozen=True)
class Home:
    """The folder that a site's administrator made with `fedward site init`."""

    folder: Path

    @classmethod
    def create(cls, folder: Path, settings: SiteSettings) -> Self:
        """With fresh keys and an unspent budget."""
        if folder.exists() and any(folder.iterdir()):
            raise StudyError(f"{folder} is not empty, and a home is never overwritten. Name a new folder.")
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        home = cls(folder.resolve())
        Identity.generate().save(folder / "identity.json")
        home.save_settings(settings)
        home.budget.create()
        return home

    def save_settings(self, settings: SiteSettings) -> None:
        """Write `site.yaml` anew, with every key spelled out."""
        text = yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        write_atomically(self.folder / "site.yaml", text)

    def card(self, size: int, *, held_out: int = 0, trains: bool = True, unit: Unit | None = None) -> Member:
        """All that the other members learn of this site."""
        settings, identity = self.settings, self.identity
        keys = {"address": identity.address, "public_key": identity.public_key}
        return Member(
            name=settings.name,
            hospital=settings.hospital,
            size=size,
            held_out=held_out,
            trains=trains,
            unit=unit,
            unlabelled=settings.data.unlabelled,
            **keys,
        )

    def add_weights(self, file: Path) -> str:
        """Copy in pretrained weights, and return the digest by which a plan names them."""
        try:
            content = file.read_bytes()
        except OSError as error:
            raise StudyError(f"{file} cannot be read ({error.strerror}). Name a safetensors file.") from None
        write_atomically(self.weights / f"{digest_of(content)}.safetensors", content)
        return digest_of(content)

    @property
    def settings(self) -> SiteSettings:
        """Read anew each time, so that a stricter policy applies from the next message on."""
        path = self.folder / "site.yaml"
        if not path.is_file():
            raise StudyError(f"{self.folder} is not a site's home. Make one with `fedward site init`.")
        return _read_settings(path, path.read_bytes())

    @property
    def identity(self) -> Identity:
        """The site's secret keys."""
        return Identity.load(self.folder / "identity.json")

    @property
    def budget(self) -> Budget:
        """What the site has spent and reserved, over all its real studies."""
        return Budget(self.folder / _BUDGET, not self.settings.simulated, self._approved_accounts)

    def budget_for(self, plan: Plan) -> Budget:
        """The budget that pays for a study. A rehearsal goes through the same accounting, in one of its own."""
        if not plan.rehearsal:
            return self.budget
        return Budget(self.study_folder(plan.study_id) / _BUDGET, approved=lambda: [self.account_of(plan)])

    def is_rehearsal(self, study: str) -> bool:
        """Whether an approved study is a rehearsal, without reading its plan."""
        return is_present(self.study_folder(study) / _BUDGET)

    def totals(self) -> Totals:
        """The budget at a glance, under today's policy."""
        policy = self.settings.policy
        return self.budget.totals(limit=policy.max_epsilon_total, delta=policy.max_delta)

    def confirm(self, party: Party) -> None:
        """Record that the operator compared this party's fingerprint with its owner, outside the coordinator."""
        hospital = party.hospital if isinstance(party, Member) else None
        confirmed = _Confirmed(keys=self._confirmed() | {_keys_of(party): hospital})
        write_atomically(self.folder / _CONFIRMED, confirmed.model_dump_json(indent=2))
        self.log("confirmed", address=party.address, hospital=hospital)

    def is_confirmed(self, party: Party) -> bool:
        """Whether these keys were confirmed, and for the hospital that they now claim."""
        return self._vouches(self._confirmed(), party)

    def unconfirmed(self, plan: Plan) -> frozenset[str]:
        """The hospitals with a training site whose keys are not confirmed. The coordinator may have invented them."""
        settings = self.settings
        if settings.simulated:
            return frozenset()
        confirmed = self._confirmed()
        others = (member for member in plan.members if member.trains and member.name != settings.name)
        return frozenset(member.hospital for member in others if not self._vouches(confirmed, member))

    @property
    def progress_file(self) -> Path:
        """How far the site's current long job has come. It never leaves the site."""
        return self.folder / "progress.json"

    @property
    def weights(self) -> Path:
        """Pretrained weights that the administrator supplied, each named for its digest."""
        return self.folder / "weights"

    @property
    def cache(self) -> Path:
        """A simulation's homes are new each time, so they share the user's cache."""
        usual = shared_cache() if self.settings.simulated else self.folder / "cache"
        return Path(self.settings.cache or usual)

    @property
    def services(self) -> Services:
        """Where the running site reaches the chain and the dealer."""
        path = self.folder / "services.json"
        services = Services.model_validate_json(path.read_bytes()) if is_present(path) else None
        # A site that was killed leaves the file, and another user may then listen on its ports.
        if services is None or not (self.settings.simulated or services.are_own_users()):
            raise StudyError(f"The site in {self.folder} is not running. Start it with `fedward site start`.")
        return services

    def announce(self, services: Services) -> None:
        """Tell this site's other processes where the services are."""
        write_atomically(self.folder / "services.json", services.model_dump_json())

    def study_folder(self, study: str) -> Path:
        """Where the site keeps one study. `study` must be hex, so it cannot name another path."""
        return self.folder / "studies" / bytes.fromhex(study).hex()

    def files_of(self, study: str) -> StudyFolder:
        """The names of what the site keeps about one study."""
        return StudyFolder(self.study_folder(study))

    def studies(self) -> list[str]:
        """The approved studies' ids, oldest approval first."""
        approved = filter(StudyFolder.exists, map(StudyFolder, self.folder.glob("studies/*")))
        return [
            files.path.name for files in sorted(approved, key=lambda files: files.plan_file.stat().st_mtime)
        ]

    def approved_plan(self, study: str) -> Plan:
        """The plan, or its latest amendment, that the site approved for this study."""
        if study not in self.studies():
            raise PolicyError(f"Study {study!r:.18} is not approved here. See `fedward site approve`.")
        return self.files_of(study).plan()

    def log(self, event: str, **details: object) -> None:
        """`log.jsonl` stays at the site: it may name files and patients."""
        append_line(self.folder / "log.jsonl", json.dumps({"time": time.time(), "event": event, **details}))

    def _confirmed(self) -> dict[str, str | None]:
        path = self.folder / _CONFIRMED
        return _Confirmed.model_validate_json(path.read_bytes()).keys if is_present(path) else {}

    @staticmethod
    def _vouches(confirmed: dict[str, str | None], party: Party) -> bool:
        if _keys_of(party) not in confirmed:
            return False
        return not isinstance(party, Member) or confirmed[_keys_of(party)] == party.hospital

    def _approved_accounts(self) -> list[Account]:
        """What release 0.1 approved here, which its budget did not record. It logged withdrawals."""
        left = {line["study"] for line in newest_first(self.folder / "log.jsonl", "withdrew")}
        accounts = [
            self.account_of(plan) for plan in map(self.approved_plan, self.studies()) if not plan.rehearsal
        ]
        return [replace(each, standing="withdrawn") if each.study in left else each for each in accounts]

    def account_of(self, plan: Plan) -> Account:
        """All that an approved plan allows this site to release."""
        unit = Catalogue.load(self.files_of(plan.study_id).catalogue_file).unit
        return Account.for_plan(plan, plan.member(self.settings.name), unit)


def _keys_of(party: Party) -> str:
    return f"{party.address} {party.public_key}"


def shared_cache() -> Path:
    """Where this user's simulations keep features."""
    return user_cache_path("fedward") / "features"


@lru_cache(maxsize=MAX_SITES)
def _read_settings(path: Path, _content: bytes) -> SiteSettings:
    return SiteSettings.read_yaml(path)
