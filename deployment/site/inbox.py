"""The plans that the coordinator has sent, and its latest word on each study. Nothing here approves anything."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from clients.home import Home
from clients.standing import end_study, standing_of
from deployment.link.greetings import MAX_STUDIES, Greeting, Notice
from deployment.link.plans import cached_plan
from deployment.site import setup
from deployment.site.downloads import StudyFiles
from deployment.site.uplink import Uplink, uplink
from fedward_core.errors import FedwardError, PolicyError, StudyError
from fedward_core.files import write_atomically
from fedward_core.plan import Plan
from fedward_core.schema import Schema


class _Notices(Schema):
    format: Literal[1] = 1
    studies: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Inbox:
    """It is kept in the home, so commands and the console see the same plans."""

    home: Home

    def notices(self) -> dict[str, Notice]:
        """By study id. They are the coordinator's word, and the site has not verified them."""
        path = self._folder / "notices.json"
        found = _Notices.model_validate_json(path.read_bytes()) if path.exists() else _Notices()
        return {notice.study: notice for notice in found.studies}

    def receive(self, link: Uplink, notices: tuple[Notice, ...]) -> list[Plan]:
        """Keep the notices, free what cancelled studies had reserved, and fetch and return the new plans."""
        if notices != tuple(self.notices().values()):
            write_atomically(self._folder / "notices.json", _Notices(studies=notices).model_dump_json())
        cancelled = {notice.study for notice in notices if notice.state == "cancelled"}
        for plan in setup.approved_plans(self.home):
            if plan.study_id in cancelled and standing_of(self.home, plan) == "open":
                end_study(self.home, plan, "cancelled")
        wanted = [self._plan_file(notice.digest) for notice in notices if not notice.has_ended]
        for path in set(self._folder.glob("*.plan.json")).difference(wanted):
            path.unlink(missing_ok=True)
        arrived = []
        faults = []
        for notice in notices:
            if not notice.has_ended and not self._plan_file(notice.digest).exists():
                try:
                    arrived.append(self._fetch(link, notice))
                except FedwardError as fault:  # One bad plan does not hold up the rest.
                    faults.append(fault)
        if faults:
            raise faults[0]
        return arrived

    def refresh(self) -> None:
        """Ask the coordinator now, for a command that runs whether or not the site does."""
        with uplink(self.home) as link:
            self.receive(link, link.greet(Greeting()).studies)

    def unapproved(self) -> list[Plan]:
        """The plans and amendments that the site could still approve, even if it declined them."""
        approved = {plan.digest for plan in setup.approved_plans(self.home)}
        files = (
            self._plan_file(notice.digest)
            for notice in self.notices().values()
            if notice.digest not in approved
        )
        return [cached_plan(path) for path in files if path.exists()]

    def waiting(self) -> list[Plan]:
        """Those that have had no answer."""
        declined = self.declined()
        return [plan for plan in self.unapproved() if plan.digest not in declined]

    def find(self, study: str | None) -> Plan:
        """By the study's name or the start of its id. With neither, the only plan that waits."""
        notices = self.notices()
        unapproved = self.unapproved()
        found = [
            plan
            for plan in (unapproved if study else self.waiting())
            if plan.study_id.startswith(study or "")
            or study in (plan.settings.name, notices[plan.study_id].name)
        ]
        if len(found) == 1:
            return found[0]
        listed = ", ".join(f'"{plan.settings.name}" ({plan.study_id[:12]})' for plan in found or unapproved)
        if found:
            raise StudyError(f"Several plans wait: {listed}. Name one.")
        which = (
            f'No file and no waiting plan is called "{study}".' if study else "No plan waits for approval."
        )
        raise StudyError(
            which + (f" These are not approved: {listed}." if listed else " See `fedward site status`.")
        )

    def decline(self, plan: Plan) -> None:
        """The coordinator is told so. The site can still approve the plan later."""
        write_atomically(self._folder / f"{plan.digest}.declined", "")
        self.home.log("declined", study=plan.study_id, plan=plan.digest)

    def declined(self) -> tuple[str, ...]:
        """The digests of this coordinator's current plans that the site declined."""
        marked = {path.stem for path in self._folder.glob("*.declined")}
        return tuple(notice.digest for notice in self.notices().values() if notice.digest in marked)[
            :MAX_STUDIES
        ]

    def _fetch(self, link: Uplink, notice: Notice) -> Plan:
        plan = StudyFiles(link, notice.study).plan()
        if (plan.study_id, plan.digest, plan.coordinator) != (
            notice.study,
            notice.digest,
            link.consortium.party,
        ):
            raise PolicyError(f'The coordinator sent another plan for "{notice.name}" than it announced.')
        plan.save(self._plan_file(plan.digest))
        self.home.log("offered", study=plan.study_id, plan=plan.digest)
        return plan

    def _plan_file(self, digest: str) -> Path:
        return self._folder / f"{digest}.plan.json"

    @property
    def _folder(self) -> Path:
        """One for each coordinator, so that none hears of another's plans."""
        return self.home.folder / "inbox" / setup.consortium_of(self.home).party.address
