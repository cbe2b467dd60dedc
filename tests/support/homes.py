"""A real site's home, and plans that it could approve, with nothing running."""

from PIL import Image

from clients import approval
from clients.home import Home, SiteSettings
from clients.policy import Policy
from fedward_core.data.catalogue import Catalogue, Record
from fedward_core.dp.schedule import Schedule
from fedward_core.identity import Identity
from fedward_core.plan import Plan
from fl_app.config import settings_from
from tests.support.plans import member

JOINT = ("kind=joint", "ensemble.models=[]", "classes=[a,b]", "rounds=3", "privacy.noise=sites")
GRADIENTS = ("training.exchange=gradients", "training.batch_size=null")
"""Every round is then one Gaussian mechanism without sampling, as in `study=joint`."""


class Desk:
    """A home, and twelve small images of six patients: four for training, one for validation, one for testing."""

    def __init__(self, folder, *, unit="patient", confirmed=True, **policy):
        self.home = Home.create(
            folder / "home", SiteSettings(name="north", hospital="north", policy=Policy(**policy))
        )
        records = []
        for number in range(12):
            Image.effect_noise((8, 8), 60).save(path := folder / f"{number}.png")
            split = {4: "val", 5: "test"}.get(number // 2, "train")
            records.append(Record(str(path), number % 2, f"P{number // 2}", None, split, f"row {number + 2}"))
        self.catalogue = Catalogue(("a", "b"), tuple(records), unit=unit, unit_source='the column "id"')
        self.others = [member(name, unit="patient") for name in ("south", "east", "west")]
        self._settings = {}
        for other in self.others if confirmed else ():
            self.home.confirm(other)

    def plan(self, *overrides, card=None, **more):
        """A new plan each time, with three other hospitals."""
        if overrides not in self._settings:
            self._settings[overrides] = settings_from([*JOINT, *overrides]).study()
        card = card or self.home.card(100, held_out=10, unit=self.catalogue.unit)
        return Plan.issue(self._settings[overrides], Identity.generate(), [card, *self.others], **more)

    def approve(self, *overrides, plan=None):
        plan = plan or self.plan(*overrides)
        approval.approve(self.home, plan, self.catalogue)
        return plan

    def set_policy(self, **changes):
        settings = self.home.settings
        self.home.save_settings(
            settings.model_copy(update={"policy": settings.policy.model_copy(update=changes)})
        )

    def spend(self, plan, rounds=None):
        """Charge and bind these rounds, by default all."""
        schedule, budget = Schedule(plan), self.home.budget
        for round_ in schedule.rounds if rounds is None else rounds:
            mechanism = schedule.for_round(plan.member("north"), round_)
            limit = self.home.settings.policy.max_epsilon_total
            budget.charge(plan, f"round {round_}", "train", mechanism, limit=limit)
            budget.bind(plan.study_id, f"round {round_}", f"{round_:064x}")
