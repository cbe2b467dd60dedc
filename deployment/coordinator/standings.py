"""The coordinator follows each study's ledger: to shut out who has left, and to keep the evidence whole."""

from pathlib import Path

from contracts import evidence
from contracts.ledger import Deployment, Ledger
from deployment.coordinator.home import CoordinatorHome
from deployment.coordinator.plans import ending_of
from fedward_core.errors import FedwardError
from fedward_core.folders import RunFolder
from fedward_core.plan import Plan


def ledger_of(home: CoordinatorHome, run: Path, chain: str) -> Ledger | None:
    """None until the study has begun. `chain` is the embedded chain's address."""
    if not (path := RunFolder(run).ledger_file).exists():
        return None
    plan = home.plan_of(run)
    return Ledger(plan, Deployment.load(path), plan.settings.ledger.rpc or chain, home.identity)


class Standings:
    """Who has left each study, as `refresh` last read it from the ledgers."""

    def __init__(self, home: CoordinatorHome, chain: str) -> None:
        self.removed: dict[Path, frozenset[str]] = {}
        """By run folder, the sites that were revoked or withdrew."""
        self._home = home
        self._chain = chain
        self._ledgers: dict[Path, Ledger] = {}
        self._ensembles: dict[Path, Plan] = {}
        self._exported: dict[Path, list[str]] = {}

    def removed_from(self, run: Path) -> frozenset[str]:
        return self.removed.get(run, frozenset())

    def ensembles_of(self, site: str) -> list[Plan]:
        """Those in which the site may still ask and answer."""
        ensembles = list(self._ensembles.items())
        return [
            plan for run, plan in ensembles if site in plan.public_keys and site not in self.removed_from(run)
        ]

    def refresh(self) -> None:
        faults = []
        for run in self._home.runs():
            try:
                self._follow(run)
            except FedwardError as fault:  # One study's own chain may be away while the others go on.
                faults.append(fault)
        if faults:
            raise faults[0]

    def _follow(self, run: Path) -> None:
        plan = self._home.plan_of(run)
        ledger = self._ledgers.get(run)
        if ledger is None or ledger.plan != plan:
            ledger = ledger_of(self._home, run, self._chain)
        if ledger:
            self._ledgers[run] = ledger
            self.removed[run] = ledger.removed()
            # Votes and claims go on after a study ends.
            trails = [mark.trail for mark in ledger.head().marks]
            if ending_of(run) and self._exported.get(run) != trails:
                evidence.export(run, ledger)
                self._exported[run] = trails
        if plan.settings.kind == "ensemble":
            self._ensembles[run] = plan
