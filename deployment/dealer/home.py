"""A third organisation's dealer: its keys, its public card, and the plans whose members it serves."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

from deployment.link import lifetime
from deployment.link.cards import DealerCard, Endpoint
from deployment.link.plans import cached_plan
from fedward_core.errors import PlanError, StudyError
from fedward_core.identity import Identity
from fedward_core.plan import DealerParty, Plan


@dataclass(frozen=True)
class DealerHome:
    """The folder that `fedward dealer init` made."""

    folder: Path

    @classmethod
    def create(cls, folder: Path, address: Endpoint, operator: str) -> Self:
        identity = Identity.generate()
        values = {"address": identity.address, "public_key": identity.public_key, "operator": operator}
        party = DealerParty.parse(values | address.model_dump(), source="The dealer")
        home = cls(lifetime.new_private_folder(folder))
        identity.save(home._identity_file)
        DealerCard(party=party).signed(identity).save(home.card_file)
        return home

    @classmethod
    def open(cls, folder: Path) -> Self:
        home = cls(folder.resolve())
        if not (home.card_file.is_file() and home._identity_file.is_file()):
            raise StudyError(f"{folder} is not a dealer's. Make one with `fedward dealer init`.")
        return home

    @property
    def card_file(self) -> Path:
        return self.folder / "dealer.json"

    @property
    def party(self) -> DealerParty:
        return DealerCard.load(self.card_file).party

    def admit(self, plan: Plan) -> None:
        """Serve the plan's members from now on, also in later studies."""
        if plan.dealer != self.party:
            raise PlanError(
                f"The plan does not name this dealer. Have it issued with --dealer {self.card_file.name}."
            )
        known = self.members()
        if clashing := [site for site, key in plan.public_keys.items() if known.get(site, key) != key]:
            raise PlanError(
                f"{clashing} had other keys in an earlier plan. If that is right, first delete that plan "
                f"from {self.folder / 'plans'}."
            )
        plan.save(self.folder / "plans" / f"{plan.study_id}.json")

    def members(self) -> dict[str, str]:
        """Each admitted site's public key."""
        plans = map(cached_plan, self.folder.glob("plans/*.json"))
        return {site: key for plan in plans for site, key in plan.public_keys.items()}

    def serve(self, listen: Endpoint) -> NoReturn:
        from fedward_core.mpc.dealer import Dealer

        with lifetime.running_in(self.folder):
            Dealer(Identity.load(self._identity_file), self.members).start(listen.port, listen.host)
            print(f"The dealer listens on {listen}.", flush=True)
            while True:
                threading.Event().wait()

    @property
    def _identity_file(self) -> Path:
        return self.folder / "identity.json"
