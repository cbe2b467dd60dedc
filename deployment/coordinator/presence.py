"""What the coordinator keeps of the sites' greetings."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from deployment.link.greetings import Greeting
from fedward_core.files import write_atomically
from fedward_core.schema import Schema

SILENCE_SECONDS = 30.0


class Sighting(Schema):
    """A site's last greeting, and when it came."""

    time: float
    greeting: Greeting

    @property
    def online(self) -> bool:
        return time.time() - self.time < SILENCE_SECONDS


class Presence(Schema):
    """`presence.json`: each site's last greeting, and what the running coordinator is at."""

    format: Literal[1] = 1
    sites: dict[str, Sighting] = Field(default_factory=dict)
    conducting: str | None = None
    chain: str = ""
    removed: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By study, the sites that were revoked or withdrew."""

    @classmethod
    def load(cls, home: Path) -> Self:
        path = home / "presence.json"
        return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()

    def save(self, home: Path) -> None:
        with suppress(OSError):  # The next greetings say it all again.
            write_atomically(home / "presence.json", self.model_dump_json())

    def approves(self, site: str, digest: str) -> bool:
        return site in self.sites and digest in (self.sites[site].greeting.approved or ())

    def declines(self, site: str, digest: str) -> bool:
        return site in self.sites and digest in self.sites[site].greeting.declined

    def is_online(self, site: str) -> bool:
        return site in self.sites and self.sites[site].online
