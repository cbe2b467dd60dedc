"""What a running site and the gateway tell each other every few seconds."""

from importlib.metadata import version
from typing import Annotated

from pydantic import Field

from fedward_core.plan import Name, Plan
from fedward_core.schema import Schema
from fedward_core.settings import Hex32

GREETING_PATH = "/v1/greeting"
FLEET_PREFIX = "/v1/fleet/"
"""The paths of Flower's Fleet API."""
CHAIN = "chain"
DEALER = "dealer"
"""The names of the tunnels to the coordinator's own chain and dealer."""
GREETING_SECONDS = 2.0
MAX_STUDIES = 1000
MAX_REASON = 1000

VERSION = f"fedward {version('fedward')}, Flower {version('flwr')}"
Version = Annotated[str, Field(max_length=100)]
Digests = Annotated[tuple[Hex32, ...], Field(max_length=MAX_STUDIES)]


class Greeting(Schema):
    """What a site tells the gateway."""

    version: Version = VERSION
    approved: Digests | None = None
    """The digests of this coordinator's plans that the site approved. None when a single command calls."""
    declined: Digests = ()


class Notice(Schema):
    """Where a study stands, as the coordinator tells it."""

    name: Name
    study: Hex32
    digest: Hex32
    """Of the current plan. An amendment changes it."""
    state: Annotated[str, Field(pattern="^[a-z]{1,20}$")]
    reason: Annotated[str, Field(max_length=MAX_REASON)] = ""
    """What it waits for, or why it failed."""
    round: Annotated[int, Field(ge=0, le=10**6)] = 0
    """The last round that was completed."""

    @property
    def has_ended(self) -> bool:
        return self.state in ("completed", "cancelled")


class Welcome(Schema):
    """The gateway's answer to a greeting."""

    version: Version = VERSION
    superlink: Annotated[str, Field(max_length=100)] | None
    """Changes whenever the SuperLink restarts. Empty while the site's SuperNode cannot be served."""
    studies: Annotated[tuple[Notice, ...], Field(max_length=MAX_STUDIES)] = ()
    """Those whose plans name this site."""


def dealer_tunnel(plan: Plan) -> str:
    """The name of the tunnel to a study's dealer."""
    return f"{DEALER}-{plan.dealer.public_key}" if plan.dealer else DEALER
