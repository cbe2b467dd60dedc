"""`fedward site start`: the one long-running process at a site. It keeps its models and images loaded."""

import importlib
import threading
from contextlib import suppress
from typing import NoReturn

from clients.home import Home
from clients.site import Site
from deployment.link import lifetime
from deployment.link.presence import GREETING_SECONDS, MAX_APPROVALS, Greeting
from deployment.site.setup import plans_of
from deployment.site.supernode import SuperNode
from deployment.site.uplink import Uplink, uplink
from fedward_core.errors import FedwardError
from fedward_core.plan import Plan
from fedward_core.text import printable


class Resident:
    def __init__(self, home: Home, link: Uplink) -> None:
        self._home, self._link, self._node = home, link, SuperNode(home, link)
        self._serving: dict[str, tuple[Plan, threading.Event]] = {}
        self._state = ""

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
        try:
            self._node.take_task()
        except Exception as error:
            self._say("interrupted", f"A reply could not be handed to the SuperNode: {error}")

    def _keep_in_touch(self) -> None:
        approved = [plan.digest for plan in plans_of(self._home, self._link.consortium)]
        try:
            welcome = self._link.greet(Greeting(approved=tuple(approved[-MAX_APPROVALS:])))
        except FedwardError as error:
            self._say("disconnected", str(error))
        else:
            self._say("connected", f"Connected to {self._link.consortium.gateway}.")
            self._node.follow(welcome.superlink)

    def _serve_models(self) -> None:
        """For each ensemble that the site has joined, under the plan that it last approved."""
        from clients.serving import start_serving

        for plan in plans_of(self._home, self._link.consortium):
            served, stop = self._serving.get(plan.study_id, (None, threading.Event()))
            if plan.settings.kind == "ensemble" and plan != served:
                site = Site(self._home, plan)
                if site.member.trains and site.has_joined:
                    stop.set()
                    self._serving[plan.study_id] = plan, (stop := threading.Event())
                    start_serving(site, stop)

    def _say(self, event: str, text: str) -> None:
        if text != self._state:
            self._state = text
            with suppress(OSError):
                self._home.log(event, reason=text)
                print(printable(text), flush=True)


def serve(home: Home) -> NoReturn:
    with lifetime.running_in(home.folder), uplink(home) as link:
        home.announce(link.services)
        try:
            Resident(home, link).serve()
        finally:
            (home.folder / "services.json").unlink(missing_ok=True)
