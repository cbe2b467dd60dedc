"""`fedward coordinator start`: keep the services up, and conduct each issued study in turn."""

import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

from deployment.coordinator import plans
from deployment.coordinator.console import CoordinatorConsole
from deployment.coordinator.fleet import Fleet
from deployment.coordinator.gateway import Gateway
from deployment.coordinator.home import CoordinatorHome
from deployment.coordinator.presence import Presence
from deployment.coordinator.queue import StudyQueue
from deployment.coordinator.standings import Standings
from deployment.coordinator.status import CoordinatorStatus
from deployment.link import lifetime, metrics, transport
from deployment.link.cards import Endpoint
from deployment.link.console import server
from deployment.link.greetings import CHAIN, DEALER, Notice, dealer_tunnel
from fedward_core import loopback
from fedward_core.errors import FedwardError, StudyError
from fedward_core.flower.launch import SuperLink, superlink
from fedward_core.folders import RunFolder
from fedward_core.processes import kept, wait_for_port
from fedward_core.progress import Progress
from fedward_core.text import printable
from strategies.wiring import Wiring

STANDINGS_SECONDS = 5.0
STEP_ASIDE_SECONDS = 30.0
_PRESENCE_SECONDS = 10.0
_TICK_SECONDS = 0.5
_RETRY_SECONDS = 2.0


class Coordinator:
    """The running coordinator. It is also what stands behind its gateway."""

    def __init__(self, home: CoordinatorHome, write_report: Callable[[Path], object]) -> None:
        """`write_report` is called with the run folder of each study that ends."""
        self._write_report = write_report
        self._home = home
        self._held = ExitStack()
        self._ports = {service: self._held.enter_context(loopback.held_port()) for service in (CHAIN, DEALER)}
        self._chain = f"http://127.0.0.1:{self._ports[CHAIN]}"
        self._standings = Standings(home, self._chain)
        self._gateway = Gateway(home, self)
        self._services = {service: ExitStack() for service in self._ports}
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._conducting: Path | None = None
        self._saved: tuple[object, float] = None, 0.0

    def serve(
        self, listen: Endpoint, *, console_port: int = 0, metrics_at: Endpoint | None = None
    ) -> NoReturn:
        """Until the process is stopped."""
        folder = self._home.folder
        console = CoordinatorConsole(self._home, self._presence)
        with (
            lifetime.running_in(folder),
            transport.background_loop() as loop,
            server.serving(folder, console.routes(), console_port) as address,
            metrics.serving(metrics_at, lambda: CoordinatorStatus.of(self._home, self._presence()).gauges()),
        ):
            loop.call(self._gateway.listen(listen))
            self._say(
                "started", f"The gateway listens on {listen}. Sites call {self._home.consortium.gateway}."
            )
            lifetime.announce_console(address, "fedward coordinator console FOLDER")
            with (
                self._held,
                self._services[CHAIN],
                self._services[DEALER],
                lifetime.repeating(self._keep_services_up, _RETRY_SECONDS),
                lifetime.repeating(self._save_presence, _TICK_SECONDS),
                lifetime.repeating(self._standings.refresh, STANDINGS_SECONDS),
                lifetime.rotating_logs(folder),
            ):
                while True:
                    try:
                        self._conduct_all(loop)
                    except (FedwardError, OSError) as error:
                        self._say("interrupted", f"{error} The SuperLink starts again.")
                    time.sleep(_RETRY_SECONDS)

    def may_train(self, site: str) -> bool:
        """Whether the site may call the SuperLink now."""
        return self._conducting is None or site not in self._standings.removed_from(self._conducting)

    def tunnel(self, site: str, name: str) -> Endpoint | None:
        """A site that has left keeps the chain, where it claims what it earned."""
        if name == CHAIN:
            return Endpoint(host=loopback.HOST, port=self._ports[CHAIN])
        for plan in self._standings.ensembles_of(site):
            if dealer_tunnel(plan) == name:
                if plan.dealer:
                    return Endpoint(host=plan.dealer.host, port=plan.dealer.port)
                return Endpoint(host=loopback.HOST, port=self._ports[DEALER])
        return None

    def notices(self, site: str) -> list[Notice]:
        """Where the site's studies stand."""
        queue = StudyQueue(self._home, self._presence())
        return [queue.notice(run) for run in self._home.plans_naming(site)]

    def _conduct_all(self, loop: transport.Loop) -> NoReturn:
        """Until a study is cut short. A new SuperLink then leaves nothing of the old attempt behind."""
        with superlink(["--insecure"]) as link:
            wait_for_port(link.port, link.process, link.log)
            self._gateway.fleet = fleet = Fleet(link.port)
            try:
                while link.process.poll() is None:
                    if run := StudyQueue(self._home, self._presence()).next():
                        self._conduct(run, link, fleet, loop)
                    time.sleep(_TICK_SECONDS)
                raise StudyError("The SuperLink stopped.")
            finally:
                self._gateway.fleet = None
                loop.call(fleet.close())

    def _conduct(self, run: Path, link: SuperLink, fleet: Fleet, loop: transport.Loop) -> None:
        plan = self._home.plan_of(run)
        nodes = {site: loop.call(fleet.node_of(site)) for site in plan.public_keys}
        rpc = plan.settings.ledger.rpc or self._chain
        Wiring(rpc=rpc, identity=str(self._home.identity_file), nodes=nodes).save(run)
        self._say("conducting", f'Conducting "{run.name}".', study=plan.study_id)
        self._conducting = run
        fleet.conducting = True
        try:
            with Progress(plan) as progress:
                last = link.run(run, progress, on_poll=self._watch(run))
            if plans.ending_of(run) and RunFolder(run).summary_file.exists():
                self._write_report(run)
        finally:
            self._conducting = None
            fleet.conducting = False
        self._say(last.kind, f'"{run.name}" {last.kind}. {last.text}'.strip(), study=plan.study_id)

    def _watch(self, run: Path) -> Callable[[], None]:
        """A check for the conducted study, so that one that waits does not hold up the others for ever."""
        due = time.monotonic() + STEP_ASIDE_SECONDS

        def watch() -> None:
            nonlocal due
            if time.monotonic() > due:
                due = time.monotonic() + STEP_ASIDE_SECONDS
                if StudyQueue(self._home, self._presence()).should_step_aside(run):
                    raise StudyError(f'"{run.name}" is waiting, and lets another study go first.')

        return watch

    def _keep_services_up(self) -> None:
        self._keep_up(
            CHAIN,
            "contracts.embedded",
            self._home.folder / "chain",
            "--coordinator",
            self._home.identity.address,
        )
        if any(self.tunnel(site, DEALER) for site in self._home.cards):
            self._keep_up(DEALER, "deployment.coordinator.dealer", self._home.folder)

    def _keep_up(self, service: str, module: str, folder: Path, *options: str) -> None:
        process = self._processes.get(service)
        running = self._services[service]
        if process is None or process.poll() is not None:
            running.close()
            if process:
                self._say("restarted", f"The {service} stopped, and starts again. See {service}.log.")
            command = [*loopback.guarded(module), str(folder), str(self._ports[service]), *options]
            log = self._home.folder / f"{service}.log"
            self._processes[service] = running.enter_context(kept(command, log=log))

    def _presence(self) -> Presence:
        study = self._conducting.name if self._conducting else None
        removed = {run.name: tuple(sorted(sites)) for run, sites in list(self._standings.removed.items())}
        return Presence(
            sites=dict(self._gateway.sightings), conducting=study, chain=self._chain, removed=removed
        )

    def _save_presence(self) -> None:
        presence = self._presence()
        news = presence.conducting, {site: seen.greeting for site, seen in presence.sites.items()}
        if news != self._saved[0] or time.monotonic() - self._saved[1] > _PRESENCE_SECONDS:
            presence.save(self._home.folder)
            self._saved = news, time.monotonic()

    def _say(self, event: str, text: str, **details: object) -> None:
        self._home.log(event, text=text, **details)
        with suppress(OSError):
            print(printable(text), flush=True)
