"""The coordinator follows each study's ledger: to shut out who has left, and to keep the evidence whole."""

from pathlib import Path

from contracts import evidence
from contracts.ledger import Deployment, Ledger
from deployment.coordinator.home import CoordinatorHome
from deployment.coordinator.plans import ending_of
from fedward_core.errors import FedwardError
from fedward_core.plan import Plan


def ledger_of(home: CoordinatorHome, run: Path, chain: str) -> Ledger | None:
    """None until the study has begun. `chain` is the embedded chain's address."""
    if not (path := run / "ledger.json").exists():
        return None
    plan, deployment = Plan.load(run / "plan.json"), Deployment.model_validate_json(path.read_bytes())
    return Ledger(plan, deployment, plan.settings.ledger.rpc or chain, home.identity)


class Standings:
    def __init__(self, home: CoordinatorHome, chain: str) -> None:
        self.removed: dict[Path, frozenset[str]] = {}
        """By run folder, the sites that were revoked or withdrew."""
        self._home, self._chain = home, chain
        self._askers: dict[Path, frozenset[str]] = {}
        self._exported: dict[Path, list[str]] = {}

    def in_an_ensemble(self, site: str) -> bool:
        return any(site in sites for sites in list(self._askers.values()))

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
        plan, removed = Plan.load(run / "plan.json"), frozenset[str]()
        if ledger := ledger_of(self._home, run, self._chain):
            removed = ledger.removed()
            # Votes and claims go on after a study ends.
            if ending_of(run) and self._exported.get(run) != (
                trails := [m.trail for m in ledger.head().marks]
            ):
                evidence.export(run, ledger)
                self._exported[run] = trails
        self.removed[run] = removed
        if plan.settings.kind == "ensemble":
            self._askers[run] = frozenset(plan.public_keys) - removed
