"""The coordinator's console: who is online, what each study waits for, its ledger and its results."""

import csv
import tempfile
from collections.abc import Callable
from pathlib import Path

import yaml
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from deployment.coordinator import plans
from deployment.coordinator.home import CoordinatorHome
from deployment.coordinator.invitations import USUAL_DAYS, Invitations
from deployment.coordinator.presence import Presence
from deployment.coordinator.standings import ledger_of
from deployment.coordinator.status import CoordinatorStatus
from deployment.link.cards import spelled
from deployment.link.console.pages import Form, Pages, document, run_fedward
from fedward_core.errors import PlanError
from fedward_core.events import EventLog
from fedward_core.folders import RunFolder
from fedward_core.plan import Member
from fedward_core.summary import Summary

_LATEST = 20
_TERMS = (
    ("purpose", "Purpose", "What the study is for"),
    ("responsible", "Responsible", "Who answers for it, and how to reach them"),
    ("data_source", "Data source", "Which images, on what legal basis"),
    ("retention", "Retention", "How long models and records are kept"),
    ("permitted_use", "Permitted use", "What members may do with the model"),
)
"""The key, label and hint of each answer that the approval page gives a privacy officer."""


class CoordinatorConsole:
    """The pages and forms. `presence` gives the running coordinator's view of its sites."""

    def __init__(self, home: CoordinatorHome, presence: Callable[[], Presence]) -> None:
        self._home = home
        self._presence = presence
        menu = {"Studies": "", "Sites": "sites", "Issue a study": "issue"}
        self._pages = Pages("deployment.coordinator", "coordinator", menu)

    def routes(self) -> list[Route]:
        form = self._pages.form
        return [
            Route("/", lambda request: self._pages.render(request, "studies.html", status=self._status())),
            Route("/sites", lambda request: self._pages.render(request, "sites.html", status=self._status())),
            form("/invite", self._invite, then="sites"),
            Route("/issue", self._issue_page),
            form("/issue", self._issue, if_refused="issue"),
            Route("/studies/{name}", self._study_page),
            Route("/studies/{name}/report", self._report),
            Route("/studies/{name}/cancel", self._cancel_page),
            form("/studies/{name}/pause", lambda _, name: plans.pause(self._home, name)),
            form("/studies/{name}/resume", lambda _, name: plans.resume(self._home, name)),
            form("/studies/{name}/cancel", lambda _, name: plans.cancel(self._home, name)),
            form(
                "/studies/{name}/audit",
                lambda _, name: run_fedward("audit", self._home.issued(name)),
                then="studies/{name}",
            ),
        ]

    def _status(self) -> CoordinatorStatus:
        return CoordinatorStatus.of(self._home, self._presence())

    def _invite(self, form: Form) -> str:
        invitation = Invitations(self._home).make(
            form.get("site", "").strip(), form.get("hospital", "").strip()
        )
        return (
            f"Send this command to {invitation.site} alone. It works once, within {USUAL_DAYS} days, "
            f"and is not shown again.\n\nfedward site join home {invitation.text()} --data PATH"
        )

    def _issue_page(self, request: Request) -> Response:
        from fl_app.config import STUDIES

        return self._pages.render(
            request, "issue.html", recipes=STUDIES, sites=list(self._home.cards), terms=_TERMS
        )

    def _issue(self, form: Form) -> str:
        if not (sites := form.getlist("site")):
            raise PlanError("The study has no members. Choose some.")
        classes = next(csv.reader([" ".join(form.get("classes", "").split())], skipinitialspace=True))
        written = {
            "classes": [name.strip() for name in classes if name.strip()],
            "about": {key: form[key] for key, _, _ in _TERMS if form.get(key)},
        }
        words = [f"study={form.get('recipe', '')}", f"privacy.epsilon={form.get('epsilon', '')}"]
        words += filter(None, map(str.strip, form.get("more", "").splitlines()))
        options = [f"--site={site}" for site in sites] + (["--rehearsal"] if "rehearsal" in form else [])
        with tempfile.TemporaryDirectory() as scratch:
            (config := Path(scratch, "form.yaml")).write_text(yaml.safe_dump(written))
            named = [str(self._home.folder), form.get("name", "").strip(), f"config={config}"]
            return run_fedward("coordinator", "issue", *options, "--", *named, *words)

    def _study_page(self, request: Request) -> Response:
        run = self._run(request)
        plan = self._home.plan_of(run)
        presence = self._presence()
        ledger = ledger_of(self._home, run, presence.chain)
        versions = (
            [version for group in plan.training_groups for version in ledger.versions(group)]
            if ledger
            else []
        )
        epsilons = ledger.epsilons() if ledger else {}

        def answer_of(site: str) -> str:
            if site in presence.removed.get(run.name, ()):
                return "has left"
            if presence.approves(site, plan.digest):
                return "approved"
            return "declined" if presence.declines(site, plan.digest) else "none yet"

        def row(member: Member) -> tuple[str, ...]:
            spent = epsilons.get(member.name)
            connection = "online" if presence.is_online(member.name) else "offline"
            return (
                member.name,
                member.hospital,
                answer_of(member.name),
                connection,
                f"{spent:.2f}" if spent else "none",
            )

        study = next(study for study in self._status().studies if study.name == run.name)
        return self._pages.render(
            request,
            "study.html",
            study=study,
            fingerprint=spelled(plan.digest),
            members=list(map(row, plan.members)),
            versions=sorted(versions, key=lambda version: -version.round)[:_LATEST],
            notes=[event for event in reversed(EventLog(run).read(-10 * _LATEST)) if event.text][:_LATEST],
            summary=Summary.load(run) if study.state == "completed" else None,
        )

    def _cancel_page(self, request: Request) -> Response:
        return self._pages.render(request, "cancel.html", name=self._run(request).name)

    def _report(self, request: Request) -> Response:
        return document(RunFolder(self._run(request)).report_file.read_text())

    def _run(self, request: Request) -> Path:
        return self._home.issued(request.path_params["name"])
