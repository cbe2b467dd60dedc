"""A site's console: its data check, plans to approve, budget, progress, all that has left it, and its reports."""

import itertools
import json
import tempfile
import threading
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from clients.home import Home
from deployment.link.cards import spelled
from deployment.link.console.pages import Form, Pages, document, run_fedward
from deployment.site import confirming, outgoing, setup
from deployment.site.approval_page import page_for
from deployment.site.inbox import Inbox
from deployment.site.signing import signed_page
from deployment.site.status import SiteStatus
from fedward_core.bars import Work
from fedward_core.errors import FedwardError, StudyError
from fedward_core.files import write_atomically
from fedward_core.plan import Plan

_ROWS = 100


class SiteConsole:
    """The pages and forms of one running site."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._inbox = Inbox(home)
        self._checking = threading.Lock()
        self._check_file = home.folder / "data-check.txt"
        self._shown: dict[str, str] = {}
        """The approval page of the plan that was opened last, by its digest."""
        menu = {"Overview": "", "Data check": "data", "What has left": "sent"}
        self._pages = Pages("deployment.site", home.settings.name, menu)

    def routes(self) -> list[Route]:
        form = self._pages.form
        plan = "plans/{digest}"
        return [
            Route("/", self._overview),
            Route(f"/{plan}", self._plan_page),
            Route(f"/{plan}/page", self._approval_page),
            form(f"/{plan}/confirm", self._confirm, then=plan),
            form(f"/{plan}/approve", self._approve, if_refused=plan),
            form(f"/{plan}/decline", self._decline),
            Route("/data", self._data_page),
            form("/data", lambda _: self._start_data_check(), then="data"),
            Route("/sent", self._sent_page),
            Route("/sent.jsonl", self._sent_file),
            Route("/studies/{study}/signed", self._signed_page),
            Route("/studies/{study}/report", self._report),
            form("/studies/{study}/audit", self._audit),
        ]

    def _overview(self, request: Request) -> Response:
        work = Work.mirrored_in(self._home.progress_file)
        return self._pages.render(request, "overview.html", status=SiteStatus.of(self._home), work=work)

    def _plan_page(self, request: Request) -> Response:
        plan = self._unapproved(request.path_params["digest"])
        refusal = ""
        try:
            self._shown = {plan.digest: self._page_of(plan)}
        except FedwardError as error:
            refusal = str(error)
        unconfirmed = confirming.unconfirmed(self._home, plan)
        declined = plan.digest in self._inbox.declined()
        return self._pages.render(
            request, "plan.html", plan=plan, refusal=refusal, unconfirmed=unconfirmed, declined=declined
        )

    def _approval_page(self, request: Request) -> Response:
        plan = self._unapproved(request.path_params["digest"])
        return document(self._shown.get(plan.digest) or self._page_of(plan))

    def _page_of(self, plan: Plan) -> str:
        return page_for(self._home, plan, setup.catalogue_for(self._home, plan)).html()

    def _confirm(self, form: Form, digest: str) -> str:
        confirmed = []
        for name, party in confirming.unconfirmed(self._home, self._unapproved(digest)).items():
            if typed := form.get(party.address, "").strip():
                confirmed.append(confirming.confirm(self._home, [{name: party}], typed))
        if not confirmed:
            raise StudyError("No fingerprint was entered.")
        return f"Confirmed {', '.join(confirmed)}."

    def _approve(self, form: Form, digest: str) -> str:
        """The digest in the address ties the approval to the plan that the page showed."""
        plan = self._unapproved(digest)
        approver = form.get("approver", "")
        run_fedward(
            "site",
            "approve",
            f"--approver={approver}",
            "--",
            self._home.folder,
            plan.study_id,
            spelled(digest),
        )
        return f'Approved "{plan.settings.name}". It starts when every member has.'

    def _decline(self, _: Form, digest: str) -> str:
        self._inbox.decline(plan := self._unapproved(digest))
        return f'Declined "{plan.settings.name}".'

    def _unapproved(self, digest: str) -> Plan:
        for plan in self._inbox.unapproved():
            if plan.digest == digest:
                return plan
        raise StudyError(
            "This plan no longer waits: it was approved, amended or cancelled. Go back to the overview."
        )

    def _data_page(self, request: Request) -> Response:
        done = self._check_file.exists()
        if not done:
            self._start_data_check()
        return self._pages.render(
            request,
            "data.html",
            checking=self._checking.locked(),
            output=self._check_file.read_text() if done else "",
            checked=self._check_file.stat().st_mtime if done else None,
        )

    def _start_data_check(self) -> str:
        """It opens every image, so it runs apart from any request."""

        def check() -> None:
            try:
                write_atomically(self._check_file, run_fedward("site", "data", self._home.folder))
            except StudyError as problems:
                write_atomically(self._check_file, str(problems))
            finally:
                self._checking.release()

        if self._checking.acquire(blocking=False):
            threading.Thread(target=check, daemon=True).start()
        return "The check has started."

    def _sent_page(self, request: Request) -> Response:
        typed = request.query_params.get("page", "")
        page = int(typed) if typed.isdecimal() and len(typed) < 9 else 0
        entries = list(itertools.islice(outgoing.entries(self._home), page * _ROWS, (page + 1) * _ROWS + 1))
        names = {plan.study_id: plan.settings.name for plan in confirming.known_plans(self._home)}
        rows = [
            (entry["time"], names.get(entry.get("study", ""), ""), outgoing.in_words(entry))
            for entry in entries[:_ROWS]
        ]
        return self._pages.render(
            request, "sent.html", entries=rows, page=page, has_more=len(entries) > _ROWS
        )

    def _sent_file(self, _: Request) -> Response:
        lines = (json.dumps(entry) + "\n" for entry in outgoing.entries(self._home))
        return StreamingResponse(
            lines, media_type="application/jsonl", headers={"Content-Disposition": "attachment"}
        )

    def _signed_page(self, request: Request) -> Response:
        path = signed_page(self._home, self._home.approved_plan(request.path_params["study"]))
        if not path.exists():
            raise StudyError("No page is kept: this study was approved before pages were.")
        return document(path.read_text())

    def _report(self, request: Request) -> Response:
        study = self._home.approved_plan(request.path_params["study"]).study_id
        with tempfile.TemporaryDirectory(
            dir=self._home.folder
        ) as scratch:  # It holds the site's exact results.
            run_fedward(
                "report", self._home.folder, "--study", study, "--out", out := Path(scratch, "report.html")
            )
            return document(out.read_text())

    def _audit(self, _: Form, study: str) -> str:
        return run_fedward("site", "audit", self._home.folder, self._home.approved_plan(study).study_id)
