"""Which study is conducted next, and what each of the others waits for."""

from dataclasses import dataclass
from pathlib import Path

from deployment.coordinator import plans
from deployment.coordinator.home import CoordinatorHome
from deployment.coordinator.presence import Presence
from deployment.link.greetings import MAX_REASON, Notice
from fedward_core.events import EventLog


@dataclass(frozen=True)
class StudyQueue:
    home: CoordinatorHome
    presence: Presence
    running: bool = True
    """Whether the coordinator is."""

    def next(self) -> Path | None:
        """The oldest study that has nothing to wait for."""
        return next(
            (run for run in self.home.runs() if not plans.ending_of(run) and not self._lacks(run)), None
        )

    def notice(self, run: Path) -> Notice:
        plan, events = self.home.plan_of(run), EventLog(run).read()
        state, reason = self._state(run)
        return Notice(
            name=run.name,
            study=plan.study_id,
            digest=plan.digest,
            state=state,
            reason=reason[:MAX_REASON],
            round=max((event.round or 0 for event in events), default=0),
        )

    def _state(self, run: Path) -> tuple[str, str]:
        if ending := plans.ending_of(run):
            return ending, EventLog(run).read(-1)[0].text
        if not self.running:
            return "waiting", "The coordinator is stopped."
        if self.presence.conducting == run.name:
            return "running", ""
        turn = "Another study is being conducted." if self.presence.conducting else "It is about to start."
        return "waiting", self._lacks(run) or turn

    def _lacks(self, run: Path) -> str:
        """The approvals that keep the study from starting, in words."""
        plan, presence = self.home.plan_of(run), self.presence
        if plans.may_go_ahead(run, plan):
            return ""
        members = [site for site in plan.public_keys if site not in presence.removed.get(run.name, ())]
        missing = [site for site in members if not presence.approves(site, plan.digest)]
        declined = [site for site in missing if presence.declines(site, plan.digest)]
        silent = [site for site in missing if site not in declined]
        parts = (("It awaits approval by", silent), ("It was declined by", declined))
        return " ".join(f"{words} {', '.join(sites)}." for words, sites in parts if sites)
