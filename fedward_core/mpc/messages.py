"""Everything other than shares that sites and the dealer say, in the order in which they say it."""

from typing import Annotated, Literal

from pydantic import Field

from fedward_core.schema import Schema

ASKER, OWNER = 0, 1
"""Positions in a session. Further share holders follow."""
MAX_PARTIES = 16
MAX_IMAGES = 1024
"""In one query. A larger batch is asked for in parts."""

Name = Annotated[str, Field(min_length=1, max_length=256)]
Images = Annotated[int, Field(ge=0, le=MAX_IMAGES)]


class Hello(Schema):
    """Site to dealer. The only message in the clear."""

    version: Literal[2] = 2
    study_id: Name
    site: Name


class WantedHospital(Schema):
    """A hospital that the asker needs, and the sites that may answer for it."""

    hospital: Name
    sites: tuple[Name, ...]


class Purpose(Schema):
    """Site to dealer: the hospital that it answers for, or whom it needs, the model's owner first."""

    serves: Name | None = None
    wants: Annotated[tuple[WantedHospital, ...], Field(max_length=MAX_PARTIES - 1)] = ()


class Roster(Schema):
    """Who holds shares, by position. All parties bind their key to it."""

    study_id: Name
    sites: Annotated[tuple[Name, ...], Field(min_length=2, max_length=MAX_PARTIES)]
    hospitals: tuple[Name, ...]
    """Of every site but the asker."""


class Seat(Schema):
    """A party's place in a session."""

    roster: Roster
    position: Annotated[int, Field(ge=0, lt=MAX_PARTIES)]
    seed: Annotated[str, Field(pattern="^[0-9a-f]{64}$", repr=False)]
    """Expands to this party's masks."""


class Seating(Schema):
    """Dealer to site: its seat, or the first wanted hospital that has no site online."""

    seat: Seat | None = None
    offline: Name | None = None


class Query(Schema):
    """Asker to owner: which model it asks, and about how many images."""

    model_id: Name
    images: Images


class Verdict(Schema):
    """Owner to everyone. The first that admits a query is followed by the structure and masked weights."""

    images: Images
    refusal: Name | None = None
    """An error's code, never its text."""


class Receipt(Schema):
    """Asker to dealer: it has used another portion of what was dealt."""


class Order(Schema):
    """Owner to dealer, after the structure: deal for one batch."""

    images: Annotated[Images, Field(ge=1)]
