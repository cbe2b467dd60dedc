"""Where a site stands, for the terminal, the console and monitoring. It works while everything is down."""

import math
import shutil
import time
from collections.abc import Iterator
from typing import Literal, Self

from clients.home import Home
from clients.results import Outcome
from clients.standing import standing_of
from deployment.link.cards import fingerprint_of
from deployment.link.greetings import Notice
from deployment.link.lifetime import is_running
from deployment.link.metrics import Gauge, study_gauges
from deployment.link.plans import cached_plan, kind_of
from deployment.site import setup
from deployment.site.inbox import Inbox
from fedward_core.logs import newest_first
from fedward_core.plan import Plan
from fedward_core.schema import Schema
from fedward_core.terminal import print_table
from fedward_core.text import duration

_RECENT_PARTS = 2


class LoggedReason(Schema):
    """An entry of the site's journal."""

    time: float
    """In seconds since 1970."""
    reason: str

    def __str__(self) -> str:
        return f"{self.reason} ({duration(time.time() - self.time)} ago)"


class BudgetStatus(Schema):
    """The site's budget over all its studies."""

    spent: float | None
    with_reserved: float | None
    """The ε spent, and the ε once open studies have spent what they reserved. None if no ε holds."""
    limit: float | None
    share_spent: float | None
    share_with_reserved: float | None
    """From 0 to 1. None without a limit."""
    in_words: str


class StudyAtSite(Schema):
    """A study or a waiting plan, as this site knows it."""

    name: str
    study: str
    digest: str
    kind: str
    state: str
    reason: str
    round: int
    rounds: int
    last_release: str | None
    epsilon: float | None
    """Spent here. None if no ε holds."""


class SiteStatus(Schema):
    """What `fedward site status --json` prints."""

    format: Literal[1] = 1
    site: str
    hospital: str
    fingerprint: str
    running: bool
    connected: bool
    connection: LoggedReason | None
    free_bytes: int
    budget: BudgetStatus
    unapproved: tuple[StudyAtSite, ...]
    """Plans that wait for this site's answer, or that it declined."""
    studies: tuple[StudyAtSite, ...]
    last_refusal: LoggedReason | None
    """It may name files and patients."""

    @classmethod
    def of(cls, home: Home) -> Self:
        journal = home.folder / "log.jsonl"
        running = is_running(home.folder)
        contact = next(newest_first(journal, "connected", "disconnected"), None)
        refusal = next(newest_first(journal, "refused", parts=_RECENT_PARTS), None)
        releases = reversed(list(newest_first(journal, "released", parts=_RECENT_PARTS)))
        last_releases = {entry["study"]: entry["release"] for entry in releases}
        connected = running and contact is not None and contact["event"] == "connected"
        inbox = Inbox(home) if setup.has_joined(home) else None
        notices = inbox.notices() if inbox else {}
        spent = home.budget.spent()

        def described(plan: Plan, state: str, reason: str = "") -> StudyAtSite:
            notice = notices.get(plan.study_id)
            return StudyAtSite(
                name=plan.settings.name,
                study=plan.study_id,
                digest=plan.digest,
                kind=kind_of(plan),
                state=state,
                reason=reason,
                round=plan.settings.rounds if state == "finished" else notice.round if notice else 0,
                rounds=plan.settings.rounds,
                last_release=last_releases.get(plan.study_id),
                epsilon=_finite(spent.get(plan.study_id, (0.0, 0.0))[0]),
            )

        silence = "" if connected else "The site is not connected." if running else "The site is stopped."
        approved = (cached_plan(home.files_of(study).plan_file) for study in home.studies())
        unapproved = inbox.unapproved() if inbox else []
        declined = inbox.declined() if inbox else ()
        return cls(
            site=home.settings.name,
            hospital=home.settings.hospital,
            fingerprint=fingerprint_of(home.card(0)),
            running=running,
            connected=connected,
            connection=LoggedReason(time=contact["time"], reason=contact["reason"]) if contact else None,
            free_bytes=shutil.disk_usage(home.folder).free,
            budget=_budget(home),
            unapproved=tuple(
                described(plan, "declined" if plan.digest in declined else "waiting") for plan in unapproved
            ),
            studies=tuple(
                described(plan, *_state(home, plan, notices.get(plan.study_id), silence)) for plan in approved
            ),
            last_refusal=LoggedReason(time=refusal["time"], reason=refusal["reason"]) if refusal else None,
        )

    def print(self) -> None:
        def study_row(study: StudyAtSite) -> list[str]:
            state = f"{study.state}: {study.reason}" if study.reason else study.state
            epsilon = "none holds" if study.epsilon is None else f"{study.epsilon:.3g}"
            return [study.study[:12], study.name, study.kind, state, study.last_release or "", epsilon]

        rows = [
            ("Site", f"{self.site}, {self.hospital}"),
            ("Fingerprint", self.fingerprint),
            ("State", f"running. {self.connection or ''}" if self.running else "stopped"),
            ("Budget", self.budget.in_words),
            ("Last refusal", str(self.last_refusal or "none")),
        ]
        for plan in self.unapproved:
            title = "Declined" if plan.state == "declined" else "To approve"
            rows.append((title, f'"{plan.name}" ({plan.study[:12]}), {plan.kind}'))
        print_table(["", ""], rows)
        print_table(["id", "study", "kind", "state", "last release", "ε"], map(study_row, self.studies))

    def gauges(self) -> Iterator[Gauge]:
        """No count of images or patients, and no text of an error."""
        waiting = sum(plan.state == "waiting" for plan in self.unapproved)
        budget = self.budget
        yield Gauge("connected", "1 if the site reaches the coordinator.", self.connected)
        yield Gauge("plans_waiting", "Plans that wait for this site's answer.", waiting)
        for name, meaning, value in (
            ("epsilon_spent", "The epsilon spent over all studies.", budget.spent),
            (
                "epsilon_with_reserved",
                "The same, with what open studies have reserved.",
                budget.with_reserved,
            ),
            ("epsilon_limit", "The policy's limit.", budget.limit),
        ):
            yield Gauge(name, meaning, math.inf if value is None else value)
        for study in self.studies:
            yield from study_gauges(study.name, study.study, study.state, study.round, study.rounds)


def _state(home: Home, plan: Plan, notice: Notice | None, silence: str) -> tuple[str, str]:
    """The state and its reason. What the site knows itself comes before what the coordinator says."""
    standing = standing_of(home, plan)
    if standing in ("withdrawn", "cancelled"):
        return standing, ""
    if Outcome.load(home.study_folder(plan.study_id)):
        return "finished", ""
    if notice is None:
        return "approved", silence or "The coordinator has said nothing of it."
    if notice.state == "completed":
        return "completed", "The site missed the study's end, so it has no model."
    return ("waiting", silence) if silence else (notice.state, notice.reason)


def _budget(home: Home) -> BudgetStatus:
    totals = home.totals()
    return BudgetStatus(
        spent=_finite(totals.spent.epsilon),
        with_reserved=_finite(totals.committed.epsilon),
        limit=totals.limit,
        share_spent=totals.share(totals.spent),
        share_with_reserved=totals.share(totals.committed),
        in_words=totals.in_words(),
    )


def _finite(epsilon: float) -> float | None:
    return epsilon if math.isfinite(epsilon) else None
