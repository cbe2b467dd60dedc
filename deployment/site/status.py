"""What `status` prints at a site. It reads only the home, so it works while everything is down."""

import json
import time

from clients.home import Home
from clients.results import Outcome
from deployment.link.cards import fingerprint_of
from deployment.link.lifetime import is_running
from fedward_core.files import whole_lines
from fedward_core.plan import Plan
from fedward_core.terminal import print_table
from fedward_core.text import duration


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

    spent = home.budget.spent()
    rows = [
        ("Site", f"{settings.name}, {settings.hospital}"),
        ("Fingerprint", fingerprint_of(home.card(0))),
        ("State", f"running. {last('connected', 'disconnected')}" if running else "stopped"),
        ("Budget", home.totals().in_words()),
        ("Last refusal", last("refused")),
    ]
    print_table(["", ""], rows)
    print_table(["id", "study", "kind", "state", "last release", "ε"], map(study_row, home.studies()))


def _kind(plan: Plan) -> str:
    return plan.settings.kind + " rehearsal" * plan.rehearsal
