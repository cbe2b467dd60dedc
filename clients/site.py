"""One site's view of one approved study."""

from functools import cached_property
from pathlib import Path

from flwr.app import Context, Message

from clients.budget import Budget
from clients.home import Home
from clients.keyring import Keyring
from contracts.ledger import Anchor, Deployment, Ledger
from fedward_core.data.catalogue import Catalogue
from fedward_core.dp.schedule import Schedule
from fedward_core.errors import IntegrityError, LedgerError, PolicyError
from fedward_core.files import write_atomically
from fedward_core.messages import Instruction, Route, SealedKeys, instruction_in
from fedward_core.plan import Plan

HOME_KEY = "home"
"""The key of a real SuperNode's node config that names the site's home."""
COORDINATOR_KEY = "coordinator"
"""The key that names, by its address, the coordinator that the node is connected to."""


class Site:
    """Holds only what can be read again from the home, so a restart loses nothing."""

    def __init__(self, home: Home, plan: Plan) -> None:
        self.home, self.plan, self.schedule = home, plan, Schedule(plan)
        self.identity = home.identity
        self.member = plan.member(home.settings.name)
        self.folder = home.study_folder(plan.study_id)
        self.keyring = Keyring(self.folder / "keys", plan.study_id)
        self._ledger: tuple[str, Ledger] | None = None

    @property
    def group(self) -> str:
        group = self.plan.group_of(self.member)
        if group is None:
            raise PolicyError(f"{self.member.name} joined for inference only, and has no model of its own.")
        return group

    @cached_property
    def catalogue(self) -> Catalogue:
        catalogue = Catalogue.load(self.folder / "catalogue.json")
        if self.plan.rehearsal and not catalogue.generated:
            raise PolicyError("A rehearsal is not charged, so it may use only generated images.")
        return catalogue

    @property
    def budget(self) -> Budget:
        return self.home.budget_for(self.plan)

    @property
    def epsilon(self) -> float | None:
        if not self.plan.settings.privacy.enabled:
            return None
        return self.budget.charged_epsilon(self.plan.study_id)

    @property
    def has_joined(self) -> bool:
        return (self.folder / "ledger.json").exists()

    @property
    def ledger(self) -> Ledger:
        if not self.has_joined:
            raise LedgerError(f"{self.member.name} has not registered for this study.")
        rpc = self._rpc()
        if self._ledger is None or self._ledger[0] != rpc:
            deployment = Deployment.model_validate_json((self.folder / "ledger.json").read_bytes())
            self._ledger = rpc, Ledger(self.plan, deployment, rpc, self.identity)
        return self._ledger[1]

    def pin_ledger(self, deployment: Deployment) -> None:
        """Check the contracts against the plan, then hold the coordinator to them for good."""
        path = self.folder / "ledger.json"
        if not self.has_joined:
            Ledger(self.plan, deployment, self._rpc(), self.identity).verify()
            write_atomically(path, deployment.model_dump_json())
        elif Deployment.model_validate_json(path.read_bytes()) != deployment:
            raise IntegrityError("The coordinator names other contracts than those this site joined.")

    @property
    def anchor(self) -> Anchor | None:
        """The latest block that the site saw."""
        return anchor_in(self.folder)

    def remember_head(self) -> None:
        write_atomically(self.folder / "anchor.json", self.ledger.head().model_dump_json())

    def accept_keys(self, keys: SealedKeys | None, removed: frozenset[str]) -> None:
        if keys is not None:
            sender = self.plan.member(keys.sender)
            if self.plan.group_of(sender) != self.group:
                raise IntegrityError(f"Group keys came from {sender.name}, which is in another group.")
            self.keyring.accept(
                keys, sender=sender, identity=self.identity, is_active=sender.name not in removed
            )

    def _rpc(self) -> str:
        return self.plan.settings.ledger.rpc or self.home.services.rpc


def anchor_in(study_folder: Path) -> Anchor | None:
    path = study_folder / "anchor.json"
    return Anchor.model_validate_json(path.read_bytes()) if path.exists() else None


_OPEN: dict[Path, Site] = {}


def home_for(route: Route, context: Context) -> Home:
    """A real node serves the one home that its administrator named."""
    if HOME_KEY in context.node_config:
        return Home(Path(str(context.node_config[HOME_KEY])))
    if route.simulated_home is not None and (home := Home(Path(route.simulated_home))).settings.simulated:
        return home
    raise PolicyError("This node has no site home. Start it with `fedward site start`.")


def site_for(message: Message, context: Context) -> Site:
    """The site that a message is for, if it approved exactly the plan that the message names."""
    route = instruction_in(message, Instruction).route
    home = home_for(route, context)
    site = _OPEN.get(home.folder)
    if site is None or (site.plan.study_id, site.plan.digest) != (route.study, route.plan):
        site = _OPEN[home.folder] = Site(home, home.approved_plan(route.study))
    if (site.plan.digest, site.member.name) != (route.plan, route.site):
        raise PolicyError("The coordinator runs another plan than the one approved here. Get it and read it.")
    if context.node_config.get(COORDINATOR_KEY) not in (None, site.plan.coordinator.address):
        raise PolicyError("The coordinator runs a plan that the site approved for another coordinator.")
    return site
