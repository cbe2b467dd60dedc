"""What a running site and the gateway tell each other every few seconds, and what the coordinator keeps of it."""

import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from fedward_core.files import write_atomically
from fedward_core.schema import Schema
from fedward_core.settings import Hex32

GREETING_PATH = "/v1/greeting"
FLEET_PREFIX = "/v1/fleet/"
"""The paths of Flower's Fleet API."""
CHAIN, DEALER = "chain", "dealer"
"""The tunnels' names."""
GREETING_SECONDS = 2.0
SILENCE_SECONDS = 30.0
MAX_APPROVALS = 1000

VERSION = f"fedward {version('fedward')}, Flower {version('flwr')}"
Version = Annotated[str, Field(max_length=100)]


class Greeting(Schema):
    version: Version = VERSION
    approved: Annotated[tuple[Hex32, ...], Field(max_length=MAX_APPROVALS)] | None = None
    """The digests of this coordinator's plans that the site approved. Empty in a preflight check."""


class Welcome(Schema):
    version: Version = VERSION
    superlink: Annotated[str, Field(max_length=100)] | None
    """Changes whenever the SuperLink restarts. Empty while the site's SuperNode cannot be served."""


class Sighting(Schema):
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

    @classmethod
    def load(cls, home: Path) -> Self:
        path = home / "presence.json"
        return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()

    def save(self, home: Path) -> None:
        with suppress(OSError):  # The next greetings say it all again.
            write_atomically(home / "presence.json", self.model_dump_json())

    def approves(self, site: str, digest: str) -> bool:
        return site in self.sites and digest in (self.sites[site].greeting.approved or ())
