"""Which study is conducted next, and what each of the others waits for."""

from dataclasses import dataclass
from pathlib import Path

from deployment.coordinator import plans
from deployment.coordinator.home import CoordinatorHome
from deployment.coordinator.presence import Presence
from deployment.link.greetings import MAX_REASON, Notice
from fedward_core.state import StudyState


@dataclass(frozen=True)
class StudyQueue:
    """The issued studies, seen at one moment."""

    home: CoordinatorHome
    presence: Presence
    running: bool = True
    """Whether the coordinator is."""

    def next(self) -> Path | None:
        """Of the studies that may be conducted, the oldest of those that are likeliest to get on."""
        return min(filter(self._is_ready, self.home.runs()), key=self._hindrance, default=None)

    def should_step_aside(self, run: Path) -> bool:
        """Whether the study under way is only waiting, while another could get on."""
        if StudyState.load(run).status != "waiting":
            return False
        best = self.next()
        return best is not None and self._hindrance(best) < self._hindrance(run)

    def notice(self, run: Path) -> Notice:
        plan = self.home.plan_of(run)
        found = StudyState.load(run)
        state, reason = self._state(run, found)
        return Notice(
            name=run.name,
            study=plan.study_id,
            digest=plan.digest,
            state=state,
            reason=reason[:MAX_REASON],
            round=found.round or 0,
        )

    def _state(self, run: Path, found: StudyState) -> tuple[str, str]:
        wish = plans.wish_for(run)
        if found.status == "completed":
            return "completed", ""
        if wish == "cancel":
            return "cancelled", ""
        if found.has_ended:
            return found.status, found.reason
        if wish == "pause":
            return "paused", ""
        if not self.running:
            return "waiting", "The coordinator is stopped."
        if self.presence.conducting != run.name:
            turn = (
                "Another study is being conducted." if self.presence.conducting else "It is about to start."
            )
            return "waiting", self._lacks(run) or turn
        if found.status == "waiting":
            return "waiting", found.reason
        offline = self._offline(run)
        return "running", f"Offline: {', '.join(offline)}." if offline else ""

    def _is_ready(self, run: Path) -> bool:
        """A study that is to be cancelled is conducted once more, to close its ledger."""
        wish = plans.wish_for(run)
        return not plans.ending_of(run) and (wish == "cancel" or (wish is None and not self._lacks(run)))

    def _hindrance(self, run: Path) -> tuple[bool, bool]:
        """Whether a member is offline, and whether the study had to wait before. Less comes first."""
        if plans.wish_for(run) == "cancel":
            return False, False
        return bool(self._offline(run)), StudyState.load(run).status == "waiting"

    def _members(self, run: Path) -> list[str]:
        return [
            site
            for site in self.home.plan_of(run).public_keys
            if site not in self.presence.removed.get(run.name, ())
        ]

    def _offline(self, run: Path) -> list[str]:
        return [site for site in self._members(run) if not self.presence.is_online(site)]

    def _lacks(self, run: Path) -> str:
        """The approvals that keep the study from starting, in words."""
        plan = self.home.plan_of(run)
        presence = self.presence
        if plans.may_proceed(run, plan):
            return ""
        missing = [site for site in self._members(run) if not presence.approves(site, plan.digest)]
        declined = [site for site in missing if presence.declines(site, plan.digest)]
        silent = [site for site in missing if site not in declined]
        parts = (("It awaits approval by", silent), ("It was declined by", declined))
        return " ".join(f"{words} {', '.join(sites)}." for words, sites in parts if sites)
