"""Where a study keeps its files. Each name is spelled here and nowhere else."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fedward_core.files import is_present
from fedward_core.plan import Plan
from fedward_core.store import Store


class _Entry:
    """A file or folder inside a typed folder. Reading the attribute gives its path."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, folder: _PlannedFolder, _: type) -> Path:
        return folder.path / self._name


@dataclass(frozen=True)
class _PlannedFolder:
    path: Path

    plan_file = _Entry("plan.json")
    ledger_file = _Entry("ledger.json")
    """Where the study's contracts are."""

    def exists(self) -> bool:
        return is_present(self.plan_file)

    def plan(self) -> Plan:
        """Read anew each time, since an amendment replaces it."""
        return Plan.load(self.plan_file)


class RunFolder(_PlannedFolder):
    """The coordinator's record of one study. It holds no key."""

    state_file = _Entry("state.json")
    request_file = _Entry("request.json")
    events_file = _Entry("events.jsonl")
    summary_file = _Entry("summary.json")
    released_file = _Entry("released.json")
    evidence_file = _Entry("evidence.gz")
    wiring_file = _Entry("wiring.json")
    report_file = _Entry("report.html")
    flower_log = _Entry("flower.log")
    chain = _Entry("chain")
    sealed_keys = _Entry("sealed-keys")

    @property
    def store(self) -> Store:
        """The model versions that the ledger lists."""
        return Store(self.path / "store")


class SimulationFolder(RunFolder):
    """A run whose sites were simulated. Every secret is under `sites`, which only its owner can read."""

    sites = _Entry("sites")

    @classmethod
    def is_at(cls, path: Path) -> bool:
        return is_present(cls(path).sites) and cls(path).sites.is_dir()

    @property
    def coordinator_identity(self) -> Path:
        """The coordinator's keys. A run whose plan has format 1 keeps them beside the plan."""
        beside_plan = self.path / "coordinator-identity.json"
        return beside_plan if beside_plan.exists() else self.sites / "coordinator" / "identity.json"

    @property
    def lock_file(self) -> Path:
        """Held by the process that is running the simulation."""
        return self.sites / "lock"

    @property
    def notes_file(self) -> Path:
        """What was noticed about the data. It may name files and patients."""
        return self.sites / "notes.json"

    def home(self, place: int) -> Path:
        """The home of the plan's member at this place, from 0. A site's name may not be fit for a path."""
        return self._resolved_sites / str(place + 1)

    @cached_property
    def _resolved_sites(self) -> Path:
        return self.sites.resolve()


class StudyFolder(_PlannedFolder):
    """What a site keeps about one approved study, inside its home."""

    catalogue_file = _Entry("catalogue.json")
    """The images that the site approved."""
    inventory_file = _Entry("inventory.json")
    """Their digests."""
    anchor_file = _Entry("anchor.json")
    """The latest block of the ledger that the site saw."""
    group_keys = _Entry("keys")
    mask_key = _Entry("mask-key")
    refusals_file = _Entry("refusals.json")
    """The sums that the site refused."""
    survey_file = _Entry("survey.json")
    outcome_file = _Entry("outcome.json")
    curve_file = _Entry("curve.jsonl")
    test_scores = _Entry("test.safetensors")
    scores_elsewhere = _Entry("elsewhere.safetensors")
    """In a simulation, how the site's own models scored the other hospitals' test images."""
    validation_answers = _Entry("validation.safetensors")
    """What an ensemble's members answered for the site's validation images."""
    own_models = _Entry("own")
    """The site's alone and adapted models, and its thresholds. They are not private, and are never served."""
    draft_file = _Entry("draft")
    """The result of local training, until the coordinator asks for it."""

    def answers(self, split: str) -> Store:
        """The latest release from this split, kept so that the site can repeat it."""
        return Store(self.path / "answers" / split)
