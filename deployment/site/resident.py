"""`fedward site start`: the one long-running process at a site. It keeps its models and images loaded."""

import importlib
import threading
import time
from contextlib import suppress
from typing import NoReturn

from clients.home import Home, Services
from clients.recovery import notice_restore
from clients.site import Site
from clients.standing import standing_of
from contracts.own_records import own_records
from deployment.link import lifetime, metrics
from deployment.link.cards import Endpoint
from deployment.link.console import server
from deployment.link.greetings import GREETING_SECONDS, MAX_STUDIES, Greeting
from deployment.site.console import SiteConsole
from deployment.site.inbox import Inbox
from deployment.site.setup import approved_plans
from deployment.site.status import SiteStatus
from deployment.site.supernode import SuperNode
from deployment.site.uplink import Uplink, uplink
from fedward_core.allocator import return_freed_memory
from fedward_core.errors import BudgetError, FedwardError
from fedward_core.plan import Plan
from fedward_core.text import printable

_LARGE_TASK_SECONDS = 3
"""A task that took longer may have left gigabytes behind."""


class Resident:
    """It answers the coordinator's messages one at a time, and keeps in touch meanwhile."""

    def __init__(self, home: Home, link: Uplink) -> None:
        self._home = home
        self._link = link
        self._node = SuperNode(home, link)
        self._inbox = Inbox(home)
        self._announced: Services | None = None
        self._serving: dict[str, threading.Event] = {}
        """What stops the serving of each ensemble, by its plan's digest."""
        self._state = ""
        self._has_read_ledger = False

    def serve(self) -> NoReturn:
        try:
            with lifetime.repeating(self._keep_in_touch, GREETING_SECONDS):
                importlib.import_module("clients.handlers")  # PyTorch loads while the SuperNode starts.
                with lifetime.repeating(self._serve_models, GREETING_SECONDS):
                    while True:
                        self._link.message_arrived.wait()
                        self._link.message_arrived.clear()
                        self._take_task()
        finally:
            self._node.follow(None)

    def _take_task(self) -> None:
        started = time.monotonic()
        try:
            self._node.take_task()
        except Exception as error:
            self._say("interrupted", f"A reply could not be handed to the SuperNode: {error}")
        if time.monotonic() - started > _LARGE_TASK_SECONDS:
            return_freed_memory()

    def _keep_in_touch(self) -> None:
        plans = self._plans()
        if (services := self._link.services(plans)) != self._announced:
            self._home.announce(services)
            self._announced = services
        approved = tuple(plan.digest for plan in plans[-MAX_STUDIES:])
        try:
            welcome = self._link.greet(Greeting(approved=approved, declined=self._inbox.declined()))
        except FedwardError as error:
            self._say("disconnected", str(error))
            return
        self._say("connected", f"Connected to {self._link.route}.")
        self._node.follow(welcome.superlink)
        self._notice_restore()
        for plan in self._inbox.receive(self._link, welcome.studies):
            print(printable(f'The plan "{plan.settings.name}" waits for approval.'), flush=True)

    def _notice_restore(self) -> None:
        """Once after starting, so that the status and new approval pages are true even if no study is running."""
        if not self._has_read_ledger:
            with suppress(FedwardError):  # A chain that is still starting is read at the next greeting.
                signed = own_records(self._link.services().rpc, self._home.identity.address)
                self._has_read_ledger = True
                try:
                    notice_restore(self._home, signed)
                except BudgetError as error:
                    print(printable(str(error)), flush=True)

    def _serve_models(self) -> None:
        """For each ensemble that the site has joined, under the plan that it last approved."""
        from clients.serving import start_serving

        plans = {plan.digest: plan for plan in self._plans() if plan.settings.kind == "ensemble"}
        for digest in self._serving.keys() - plans.keys():
            self._serving.pop(digest).set()
        for digest in plans.keys() - self._serving.keys():
            site = Site(self._home, plans[digest])
            if site.member.trains and site.has_joined:
                start_serving(site, stop := threading.Event())
                self._serving[digest] = stop

    def _plans(self) -> list[Plan]:
        """Those that the site approved and has not left."""
        return [plan for plan in approved_plans(self._home) if standing_of(self._home, plan) != "withdrawn"]

    def _say(self, event: str, text: str) -> None:
        if text != self._state:
            self._state = text
            with suppress(OSError):
                self._home.log(event, reason=text)
                print(printable(text), flush=True)


def serve(home: Home, *, console_port: int = 0, metrics_at: Endpoint | None = None) -> NoReturn:
    """Until the process is stopped."""
    with (
        lifetime.running_in(home.folder),
        uplink(home) as link,
        server.serving(home.folder, SiteConsole(home).routes(), console_port) as address,
        metrics.serving(metrics_at, lambda: SiteStatus.of(home).gauges()),
        lifetime.rotating_logs(home.folder),
    ):
        lifetime.announce_console(address, "fedward site console HOME")
        home.progress_file.unlink(missing_ok=True)  # A site that was killed leaves it.
        try:
            Resident(home, link).serve()
        finally:
            (home.folder / "services.json").unlink(missing_ok=True)
