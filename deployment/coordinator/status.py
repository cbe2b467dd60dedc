"""Where the consortium stands, for the terminal, the console and monitoring. It works while everything is down."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

from deployment.coordinator.home import CoordinatorHome
from deployment.coordinator.invitations import Invitations
from deployment.coordinator.presence import Presence
from deployment.coordinator.queue import StudyQueue
from deployment.link.cards import fingerprint_of
from deployment.link.greetings import Notice
from deployment.link.lifetime import is_running
from deployment.link.metrics import Gauge, study_gauges
from deployment.link.plans import kind_of
from fedward_core.folders import RunFolder
from fedward_core.schema import Schema
from fedward_core.terminal import print_table
from fedward_core.text import duration


class SeenSite(Schema):
    """A site that was admitted or invited."""

    name: str
    hospital: str
    state: Literal["online", "offline", "never seen", "invited", "invitation expired"]
    last_seen: float | None = None
    """In seconds since 1970."""
    version: str | None = None
    fingerprint: str | None = None


class IssuedStudy(Notice):
    """A study's notice, with what only the coordinator's own status adds."""

    kind: str
    rounds: int
    has_report: bool


class CoordinatorStatus(Schema):
    """What `fedward coordinator status --json` prints."""

    format: Literal[1] = 1
    running: bool
    gateway: str
    fingerprint: str
    free_bytes: int
    sites: tuple[SeenSite, ...]
    studies: tuple[IssuedStudy, ...]

    @classmethod
    def of(cls, home: CoordinatorHome, presence: Presence | None = None) -> Self:
        """The running coordinator passes its `presence`. Anyone else reads what it last saved."""
        running = presence is not None or is_running(home.folder)
        presence = presence or Presence.load(home.folder)
        queue = StudyQueue(home, presence, running=running)
        consortium = home.consortium

        def study(run: Path) -> IssuedStudy:
            plan = home.plan_of(run)
            has_report = RunFolder(run).report_file.exists()
            notice = queue.notice(run).model_dump()
            return IssuedStudy(
                **notice, kind=kind_of(plan), rounds=plan.settings.rounds, has_report=has_report
            )

        return cls(
            running=running,
            gateway=str(consortium.gateway),
            fingerprint=fingerprint_of(consortium.party),
            free_bytes=shutil.disk_usage(home.folder).free,
            sites=tuple(_sites(home, presence, running=running)),
            studies=tuple(map(study, home.runs())),
        )

    def print(self) -> None:
        def site_row(site: SeenSite) -> list[str]:
            silence = duration(time.time() - (site.last_seen or 0))
            state = f"last seen {silence} ago" if site.state == "offline" else site.state
            return [site.name, site.hospital, state, site.version or ""]

        def study_row(study: IssuedStudy) -> list[str]:
            state = f"{study.state}: {study.reason}" if study.reason else study.state
            return [study.name, study.kind, f"{study.round}/{study.rounds}", state]

        print(f"The coordinator for {self.gateway} is {'running' if self.running else 'stopped'}.")
        print(f"Fingerprint: {self.fingerprint}")
        print_table(["site", "hospital", "state", "version"], map(site_row, self.sites))
        print_table(["study", "kind", "round", "state"], map(study_row, self.studies))

    def gauges(self) -> Iterator[Gauge]:
        yield Gauge("free_bytes", "Free space on the folder's disk.", self.free_bytes)
        for site in self.sites:
            yield Gauge(
                "site_online", "1 if the site is online.", site.state == "online", {"site": site.name}
            )
        for study in self.studies:
            yield from study_gauges(study.name, study.study, study.state, study.round, study.rounds)


def _sites(home: CoordinatorHome, presence: Presence, *, running: bool) -> Iterator[SeenSite]:
    for name, card in home.cards.items():
        seen = presence.sites.get(name)
        yield SeenSite(
            name=name,
            hospital=card.party.hospital,
            state="never seen" if seen is None else "online" if running and seen.online else "offline",
            last_seen=seen.time if seen else None,
            version=seen.greeting.version if seen else None,
            fingerprint=fingerprint_of(card.party),
        )
    for name, invited in Invitations(home).all().items():
        if name not in home.cards and not invited.used_by:
            yield SeenSite(
                name=name,
                hospital=invited.hospital,
                state="invited" if invited.is_open else "invitation expired",
            )
