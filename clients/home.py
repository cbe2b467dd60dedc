"""A site's home: its settings, keys, budget, approved plans and logs. Only its owner can read it."""

import json
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

import yaml
from platformdirs import user_cache_path
from pydantic import Field

from clients.budget import Budget
from clients.policy import Policy
from fedward_core import loopback
from fedward_core.errors import PolicyError, StudyError
from fedward_core.files import append_line, write_atomically
from fedward_core.identity import Identity
from fedward_core.plan import Member, Name, Plan
from fedward_core.schema import Schema
from fedward_core.settings import MAX_SITES, DataSettings
from fedward_core.store import digest_of
from fedward_core.unit import Unit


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
    other_dealers: dict[str, int] = Field(default_factory=dict)
    """The port of each dealer that a third organisation runs, by its public key."""

    def are_own_users(self) -> bool:
        """Whether this user's own process listens for the chain."""
        return loopback.own_user_listens(urlsplit(self.rpc).port or 0)


@dataclass(frozen=True)
class Home:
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
        home.budget.create()
        home.save_settings(settings)
        return home

    def save_settings(self, settings: SiteSettings) -> None:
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
        return Identity.load(self.folder / "identity.json")

    @property
    def budget(self) -> Budget:
        return Budget(self.folder / "budget.sqlite")

    @property
    def weights(self) -> Path:
        """Pretrained weights that the administrator supplied, each named for its digest."""
        return self.folder / "weights"

    @property
    def cache(self) -> Path:
        """A simulation's homes are new each time, so they share the user's cache."""
        usual = user_cache_path("fedward") / "features" if self.settings.simulated else self.folder / "cache"
        return Path(self.settings.cache or usual)

    @property
    def services(self) -> Services:
        path = self.folder / "services.json"
        services = Services.model_validate_json(path.read_bytes()) if path.exists() else None
        # A site that was killed leaves the file, and another user may then listen on its ports.
        if services is None or not (self.settings.simulated or services.are_own_users()):
            raise StudyError(f"The site in {self.folder} is not running. Start it with `fedward site start`.")
        return services

    def announce(self, services: Services) -> None:
        write_atomically(self.folder / "services.json", services.model_dump_json())

    def study_folder(self, study: str) -> Path:
        return self.folder / "studies" / bytes.fromhex(study).hex()

    def studies(self) -> list[str]:
        """The approved studies' ids, oldest approval first."""
        plans = sorted(self.folder.glob("studies/*/plan.json"), key=lambda path: path.stat().st_mtime)
        return [path.parent.name for path in plans]

    def approved_plan(self, study: str) -> Plan:
        if study not in self.studies():
            raise PolicyError(f"Study {study!r:.18} is not approved here. See `fedward site approve`.")
        return Plan.load(self.study_folder(study) / "plan.json")

    def log(self, event: str, **details: object) -> None:
        """`log.jsonl` stays at the site: it may name files and patients."""
        append_line(self.folder / "log.jsonl", json.dumps({"time": time.time(), "event": event, **details}))


@lru_cache(maxsize=MAX_SITES)
def _read_settings(path: Path, _content: bytes) -> SiteSettings:
    return SiteSettings.read_yaml(path)
