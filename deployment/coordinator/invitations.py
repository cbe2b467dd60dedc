"""The invitations that the coordinator has made. Each admits one site, once, until it expires."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import Field

from deployment.coordinator.home import CoordinatorHome
from deployment.link import certificates
from deployment.link.cards import Certificate, SiteCard
from deployment.link.invitation import Invitation
from fedward_core.errors import PlanError, PolicyError
from fedward_core.files import write_atomically
from fedward_core.plan import Name
from fedward_core.schema import Schema

USUAL_DAYS = 7
MAX_DAYS = 90
_DAY = 86400


class Invited(Schema):
    """All that the coordinator keeps of an invitation. It is not enough to use it."""

    site: Name
    hospital: Name
    certificate: Certificate
    expires: float
    used_by: str | None = None
    """The signature on the card that it admitted."""

    @property
    def is_open(self) -> bool:
        return self.used_by is None and time.time() < self.expires


class _InvitationsFile(Schema):
    format: Literal[1] = 1
    sites: dict[str, Invited] = Field(default_factory=dict)


@dataclass(frozen=True)
class Invitations:
    """Both a command and the running gateway change them, so they live in a locked file."""

    home: CoordinatorHome

    @property
    def file(self) -> Path:
        return self.home.folder / "invitations.json"

    def all(self) -> dict[str, Invited]:
        """Each site's latest. Used and expired ones stay, so that their holder is told why they fail."""
        return (
            _InvitationsFile.model_validate_json(self.file.read_bytes()).sites if self.file.exists() else {}
        )

    def make(self, site: str, hospital: str | None = None, days: float = USUAL_DAYS) -> Invitation:
        """It replaces any earlier invitation for the site."""
        if not 0 < days <= MAX_DAYS:
            raise PlanError(f"An invitation cannot last {days:g} days. Choose up to {MAX_DAYS}.")
        consortium = self.home.consortium
        admitted = self.home.cards.get(site)
        values = {
            "gateway": consortium.gateway,
            "pin": certificates.pin_of(consortium.certificate),
            "secret": secrets.token_bytes(32),
            "site": site,
            "hospital": hospital or (admitted.party.hospital if admitted else site),
        }
        invitation = Invitation.parse(values, source="The invitation")
        with self._changing() as invited:
            invited[site] = Invited(
                site=site,
                hospital=invitation.hospital,
                certificate=certificates.invitation_certificate(invitation.secret),
                expires=time.time() + days * _DAY,
            )
        self.home.log("invited", site=site, hospital=invitation.hospital, days=days)
        return invitation

    def redeem(self, presented: Invited, card: SiteCard) -> None:
        """Admit the card. The same card may come again, in case the first answer was lost."""
        with self._changing() as invited:
            known = invited.get(presented.site)
            if known is None or known.certificate != presented.certificate:
                raise PolicyError("The invitation was withdrawn or replaced. Ask for a new one.")
            if known.used_by == card.signature:
                return
            if known.used_by:
                raise PolicyError(
                    "The invitation was used already. If not by you, have the coordinator dismiss "
                    f'"{known.site}" and invite it again.'
                )
            if not known.is_open:
                raise PolicyError("The invitation has expired. Ask for a new one.")
            if (card.party.name, card.party.hospital) != (known.site, known.hospital):
                raise PolicyError(f'The invitation is for "{known.site}" of "{known.hospital}" only.')
            self.home.admit(card)
            invited[known.site] = known.model_copy(update={"used_by": card.signature})
        self.home.log("admitted", site=known.site, address=card.party.address, invited=True)

    def withdraw(self, site: str) -> bool:
        """False if the site has no invitation."""
        with self._changing() as invited:
            return invited.pop(site, None) is not None

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Invited]]:
        with FileLock(self.file.with_suffix(".lock"), timeout=30):
            yield (invited := self.all())
            write_atomically(self.file, _InvitationsFile(sites=invited).model_dump_json(indent=2))
