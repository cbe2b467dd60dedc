"""What `status` prints at the coordinator. It reads only the home, so it works while everything is down."""

import time
from pathlib import Path

from deployment.coordinator import plans
from deployment.coordinator.home import CoordinatorHome
from deployment.link.cards import fingerprint_of
from deployment.link.lifetime import is_running
from deployment.link.presence import Presence
from fedward_core.events import EventLog
from fedward_core.plan import Plan
from fedward_core.terminal import print_table
from fedward_core.text import duration


def print_coordinator(home: CoordinatorHome) -> None:
    running, presence, consortium = is_running(home.folder), Presence.load(home.folder), home.consortium
    print(f"The coordinator for {consortium.gateway} is {'running' if running else 'stopped'}.")
    print(f"Fingerprint: {fingerprint_of(consortium.party)}")

    def site_row(site: str) -> list[str]:
        seen, hospital = presence.sites.get(site), home.card(site).party.hospital
        if seen is None:
            return [site, hospital, "never seen", ""]
        state = "online" if running and seen.online else f"last seen {duration(time.time() - seen.time)} ago"
        return [site, hospital, state, seen.greeting.version]

    def study_row(run: Path) -> list[str]:
        plan, events = Plan.load(run / "plan.json"), EventLog(run).read()
        state: str | None = plans.ending_of(run)
        if state == "failed":
            state = f"failed: {events[-1].text}"
        elif running and presence.conducting == run.name:
            state = "running"
        elif state is None and not plans.may_go_ahead(run, plan):
            missing = [site for site in plan.public_keys if not presence.approves(site, plan.digest)]
            state = f"awaits approval by {', '.join(missing)}" if missing else None
        reached = max((event.round or 0 for event in events), default=0)
        return [run.name, _kind(plan), f"{reached}/{plan.settings.rounds}", state or "waits its turn"]

    print_table(["site", "hospital", "state", "version"], map(site_row, home.cards))
    print_table(["study", "kind", "round", "state"], map(study_row, home.runs()))


def _kind(plan: Plan) -> str:
    return plan.settings.kind + " rehearsal" * plan.rehearsal
