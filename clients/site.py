"""One site's view of one approved study."""

from collections.abc import Callable, Hashable
from functools import cached_property
from pathlib import Path
from typing import Any

from clients.budget import Budget
from clients.home import Home
from clients.keyring import Keyring
from clients.pairs import Pairs
from contracts.ledger import Anchor, Deployment, Ledger
from fedward_core.data.catalogue import Catalogue
from fedward_core.dp.schedule import Schedule
from fedward_core.errors import IntegrityError, LedgerError, PolicyError
from fedward_core.files import is_present, write_atomically
from fedward_core.folders import StudyFolder
from fedward_core.messages import SealedKeys
from fedward_core.plan import Plan


class Site:
    """Holds only what can be read again from the home, so a restart loses nothing."""

    def __init__(self, home: Home, plan: Plan) -> None:
        self.home = home
        self.plan = plan
        self.schedule = Schedule(plan)
        self.identity = home.identity
        self.is_simulated = home.settings.simulated
        self.member = plan.member(home.settings.name)
        self.files = home.files_of(plan.study_id)
        self.folder = self.files.path
        self.keyring = Keyring(self.files.group_keys, plan.study_id)
        self.pairs = Pairs(self.files.mask_key, plan, self.member.name, self.identity)
        self.memory: dict[Hashable, Any] = {}
        """The models, images and versions that the site has loaded."""
        self._ledger: tuple[str, Ledger] | None = None
        self._accepted: SealedKeys | None = None

    def remember[Loaded](self, key: Hashable, load: Callable[[], Loaded]) -> Loaded:
        """What `load` gives, which is called only the first time."""
        if key not in self.memory:
            self.memory[key] = load()
        return self.memory[key]

    @property
    def group(self) -> str:
        group = self.plan.group_of(self.member)
        if group is None:
            raise PolicyError(f"{self.member.name} joined for inference only, and has no model of its own.")
        return group

    @cached_property
    def catalogue(self) -> Catalogue:
        catalogue = Catalogue.load(self.files.catalogue_file)
        if self.plan.rehearsal and not catalogue.generated:
            raise PolicyError("A rehearsal is not charged, so it may use only generated images.")
        return catalogue

    @cached_property
    def budget(self) -> Budget:
        return self.home.budget_for(self.plan)

    @property
    def epsilon(self) -> float | None:
        if not self.plan.settings.privacy.enabled:
            return None
        return self.budget.charged_epsilon(self.plan.study_id)

    @property
    def has_joined(self) -> bool:
        return is_present(self.files.ledger_file)

    @property
    def ledger(self) -> Ledger:
        if not self.has_joined:
            raise LedgerError(f"{self.member.name} has not registered for this study.")
        rpc = self.rpc
        if self._ledger is None or self._ledger[0] != rpc:
            deployment = Deployment.model_validate_json(self.files.ledger_file.read_bytes())
            self._ledger = rpc, Ledger(self.plan, deployment, rpc, self.identity)
        return self._ledger[1]

    def pin_ledger(self, deployment: Deployment) -> None:
        """Check the contracts against the plan, then hold the coordinator to them for good."""
        path = self.files.ledger_file
        if not self.has_joined:
            Ledger(self.plan, deployment, self.rpc, self.identity).verify()
            write_atomically(path, deployment.model_dump_json())
        elif Deployment.model_validate_json(path.read_bytes()) != deployment:
            raise IntegrityError("The coordinator names other contracts than those this site joined.")

    @property
    def anchor(self) -> Anchor | None:
        """The latest block that the site saw."""
        return anchor_in(self.folder)

    def remember_head(self) -> None:
        write_atomically(
            self.files.anchor_file, self.ledger.head().model_dump_json(), durable=not self.is_simulated
        )

    def accept_keys(self, keys: SealedKeys | None, removed: frozenset[str]) -> None:
        if keys is not None and (keys != self._accepted or not self.files.group_keys.exists()):
            sender = self.plan.member(keys.sender)
            if self.plan.group_of(sender) != self.group:
                raise IntegrityError(f"Group keys came from {sender.name}, which is in another group.")
            self.keyring.accept(
                keys, sender=sender, identity=self.identity, is_active=sender.name not in removed
            )
            self._accepted = keys

    @property
    def rpc(self) -> str:
        """Where the site reaches the consortium's chain."""
        return self.plan.settings.ledger.rpc or self.home.services.rpc


def anchor_in(study_folder: Path) -> Anchor | None:
    path = StudyFolder(study_folder).anchor_file
    return Anchor.model_validate_json(path.read_bytes()) if is_present(path) else None
