"""What `status` prints for each role. It reads only the home, so it works while everything is down."""

import json
import time
from pathlib import Path

from clients.home import Home
from clients.results import Outcome
from fedward.deployment import plans
from fedward.deployment.approval_page import spent_in_all
from fedward.deployment.cards import fingerprint_of
from fedward.deployment.coordinator_home import CoordinatorHome
from fedward.deployment.lifetime import is_running
from fedward.deployment.presence import Presence
from fedward.tables import print_table
from fedward_core.events import EventLog
from fedward_core.files import whole_lines
from fedward_core.plan import Plan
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


def print_site(home: Home) -> None:
    settings, running = home.settings, is_running(home.folder)
    log = [json.loads(line) for line in whole_lines(home.folder / "log.jsonl")]

    def last(*events: str) -> str:
        for line in reversed(log):
            if line["event"] in events:
                return f"{line['reason']} ({duration(time.time() - line['time'])} ago)"
        return "none"

    def study_row(study: str) -> list[str]:
        plan, folder = home.approved_plan(study), home.study_folder(study)
        state = "finished" if Outcome.load(folder) else "joined" if (folder / "ledger.json").exists() else ""
        releases = [line["release"] for line in log if line["event"] == "released" and line["study"] == study]
        epsilon = f"{spent.get(study, (0.0, 0.0))[0]:.3g}"
        return [
            study[:12],
            plan.settings.name,
            _kind(plan),
            state or "approved",
            "".join(releases[-1:]),
            epsilon,
        ]

    spent, limit = home.budget.spent(), settings.policy.max_epsilon_total
    rows = [
        ("Site", f"{settings.name}, {settings.hospital}"),
        ("Fingerprint", fingerprint_of(home.card(0))),
        ("State", f"running. {last('connected', 'disconnected')}" if running else "stopped"),
        ("Budget", f"ε = {spent_in_all(home):.3g} spent" + ("" if limit is None else f" of {limit:g}")),
        ("Last refusal", last("refused")),
    ]
    print_table(["", ""], rows)
    print_table(["id", "study", "kind", "state", "last release", "ε"], map(study_row, home.studies()))


def _kind(plan: Plan) -> str:
    return plan.settings.kind + " rehearsal" * plan.rehearsal
