"""The plan: a study's settings and members, validated, frozen and hashed."""

import hashlib
import json
import secrets
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fedward_core.errors import PlanError
from fedward_core.files import write_atomically
from fedward_core.identity import Identity
from fedward_core.schema import Schema
from fedward_core.settings import MAX_ENSEMBLE_HOSPITALS, MAX_SITES, Hex32, ModelSettings, StudySettings
from fedward_core.tasks import TASKS, Task
from fedward_core.unit import Unit, narrowest
from fedward_core.variants import NOISE_PLACEMENTS

JOINT_GROUP = "all"

Name = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f]+$")]


class Party(Schema):
    """The public half of an identity."""

    address: Annotated[str, Field(pattern="^0x[0-9a-f]{40}$")]
    public_key: Hex32


class Member(Party):
    """A site, as the other members know it."""

    name: Name
    hospital: Name
    size: Annotated[int, Field(ge=0, le=10**9)]
    """The training images that its operator declares."""
    held_out: Annotated[int, Field(ge=0, le=10**9)] = 0
    """A declared bound on its validation images, and on its test images. Its queries are padded to this."""
    trains: bool = True
    """False for a member that joins for inference only."""
    # Left out when empty, so that cards and plans from before there were units keep their signatures and hashes.
    unit: Unit | None = Field(default=None, exclude_if=lambda unit: unit is None)
    """What ε protects in its data. Empty if it has no data, or its card is from release 0.1."""
    unlabelled: tuple[Name, ...] = Field(default=(), exclude_if=lambda findings: not findings)
    """Findings that it declares that it does not label. It contributes only noise to them."""


class DealerParty(Party):
    """The dealer of encrypted inference, where an organisation other than the coordinator runs it."""

    operator: Name
    host: Annotated[str, Field(max_length=253)]
    port: Annotated[int, Field(ge=1, le=65535)]
    """Where the coordinator's gateway reaches it. Sites reach it through the gateway."""


class Plan(Schema):
    """An issued plan spells out every value, and its hash covers just the keys that it holds.

    So a setting that a later release adds does not change the id of a study that is under way or done.
    """

    format: Literal[1, 2, 3] = 1
    """Format 2 has masks and tags, and 3 signed test histograms. An older plan keeps running as it was approved."""
    salt: Hex32
    """Random, so that no two studies share an id and no reader of the ledger can guess the plan."""
    settings: StudySettings
    coordinator: Party
    dealer: DealerParty | None = None
    """Without one, the coordinator runs the dealer, with its own key."""
    founders: tuple[Member, ...]
    added: tuple[Member, ...] = ()
    """Members that amendments brought in. A quorum of hospitals admits each on the ledger."""
    rehearsal: bool = False
    """Sites use generated images, and nothing is charged to their budgets."""
    simulated: bool = False
    """One operator plays every party, so the summary may hold exact figures. A real site refuses such a plan."""
    contract: Literal[1, 2] = 1
    """The version of the ledger's contract. Only plans that release 0.1 issued have version 1."""

    @classmethod
    def issue(
        cls,
        settings: StudySettings,
        coordinator: Identity,
        founders: Sequence[Member],
        *,
        rehearsal: bool = False,
        simulated: bool = False,
        dealer: DealerParty | None = None,
    ) -> Self:
        party = Party(address=coordinator.address, public_key=coordinator.public_key)
        values = {
            "salt": secrets.token_hex(32),
            "format": 3,
            "coordinator": party,
            "founders": [member.model_dump() for member in founders],
            "added": [],
            "rehearsal": rehearsal,
            "simulated": simulated,
            "contract": 2,
        }
        values |= {"dealer": dealer} if dealer else {}
        chosen, privacy = settings.model_dump(), settings.privacy

        def issued(noise: str, colluders: int | None) -> Any:
            spelled_out = chosen | {"privacy": chosen["privacy"] | {"noise": noise, "colluders": colluders}}
            return cls.parse(values | {"settings": spelled_out}, source="The plan")

        draft = issued("sites", privacy.colluders)
        valid = (name for name, placement in NOISE_PLACEMENTS.items() if placement(draft).objection() is None)
        noise = privacy.noise if privacy.noise != "auto" else next(valid) if privacy.enabled else "sites"
        return issued(noise, draft.colluders if draft.is_masked else privacy.colluders)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.parse(json.loads(path.read_bytes()), source=str(path))
        except (OSError, ValueError) as error:
            raise PlanError(f"{path} is not a readable plan ({error}). Get the file again.") from None

    def amended(self, newcomers: Sequence[Member]) -> Self:
        added = [member.model_dump(exclude_unset=True) for member in self.added]
        added += [member.model_dump() for member in newcomers]
        return self.parse(self.model_dump(exclude_unset=True) | {"added": added}, source="The amendment")

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=2, exclude_unset=True))

    @cached_property
    def study_id(self) -> str:
        """The hash of the plan as first issued. Amendments leave it unchanged."""
        return _hash(self.model_dump(mode="json", exclude_unset=True, exclude={"added"}))

    @cached_property
    def digest(self) -> str:
        """The hash of the whole plan, which is what a site approves."""
        return _hash(self.model_dump(mode="json", exclude_unset=True))

    @property
    def task(self) -> Task:
        """The study's kind of label, with its loss, outputs and metrics."""
        return TASKS[self.settings.task](len(self.settings.classes))

    @property
    def members(self) -> tuple[Member, ...]:
        return self.founders + self.added

    @property
    def unit(self) -> Unit | None:
        """What the study's ε protects: the narrowest of its members' units.

        None if a site that trains has declared no unit, as in a plan from release 0.1.
        """
        if any(member.trains and member.unit is None for member in self.members):
            return None
        declared = [member.unit for member in self.members if member.unit]
        return narrowest(declared) if declared else None

    @cached_property
    def public_keys(self) -> dict[str, str]:
        return {member.name: member.public_key for member in self.members}

    @cached_property
    def hospitals(self) -> tuple[str, ...]:
        """Every member's hospital, in order of first appearance."""
        return tuple(dict.fromkeys(member.hospital for member in self.members))

    @cached_property
    def groups(self) -> tuple[str, ...]:
        """The groups that have a model. Amendments add sites to them, never a group."""
        if self.settings.kind == "joint":
            return (JOINT_GROUP,)
        return tuple(dict.fromkeys(member.hospital for member in self.founders if member.trains))

    @property
    def training_groups(self) -> tuple[str, ...]:
        return tuple(group for group in self.groups if group not in self.settings.ensemble.brought)

    def member(self, name: str) -> Member:
        if name not in self._by_name:
            raise PlanError(f'"{name}" is not a member of this study. Its members are {list(self._by_name)}.')
        return self._by_name[name]

    def group_of(self, member: Member) -> str | None:
        """None for a site of a hospital that only asks an ensemble for predictions."""
        group = JOINT_GROUP if self.settings.kind == "joint" else member.hospital
        return group if group in self.groups else None

    def sites_of(self, group: str) -> tuple[Member, ...]:
        """Who shares the group's key and model."""
        return tuple(member for member in self.members if self.group_of(member) == group)

    def trainers_of(self, group: str) -> tuple[Member, ...]:
        return tuple(member for member in self.sites_of(group) if member.trains)

    def founding_trainers(self, group: str) -> tuple[Member, ...]:
        """Noise and step sizes follow from these, so amendments do not change them."""
        return tuple(member for member in self.founders if member.trains and self.group_of(member) == group)

    def model_of(self, group: str) -> ModelSettings:
        choices = self.settings.ensemble.models if self.settings.kind == "ensemble" else ()
        return choices[self.groups.index(group) % len(choices)] if choices else self.settings.model

    @cached_property
    def is_routed(self) -> bool:
        """Whether an ensemble weighs its members anew for each image. Only like features can be compared."""
        first, *others = map(self.model_of, self.groups)
        can_route = (
            self.settings.kind == "ensemble" and first.centre and all(first == other for other in others)
        )
        return self.settings.ensemble.routing and can_route

    @cached_property
    def min_hospitals(self) -> int:
        """The fewest hospitals whose updates may make up a round."""
        training = self.settings.training
        if self.settings.kind == "ensemble":
            return 1
        most = min(self._founding_hospitals, training.sites_per_round or self._founding_hospitals)
        can_hide = self.is_masked and self.colluders + 2 <= most
        return training.min_hospitals or (self.colluders + 2 if can_hide else min(3, most))

    @property
    def has_tags(self) -> bool:
        """Whether sites can check that an encrypted sum holds just the listed updates."""
        return self.format >= 2 and self.settings.encryption.enabled

    @property
    def is_masked(self) -> bool:
        """Whether updates carry masks, so that the group key opens only whole sums."""
        return self.has_tags and self.settings.kind == "joint"

    @property
    def colluders(self) -> int:
        """t: how many hospitals may collude with the coordinator. Amendments never change it."""
        return self.settings.privacy.colluders or max(1, (self._founding_hospitals - 1) // 2)

    @property
    def hides_updates(self) -> bool:
        """Whether every sum has two hospitals besides the colluders, so that neither's update can be worked out."""
        return self.is_masked and self.min_hospitals >= self.colluders + 2

    @cached_property
    def _founding_hospitals(self) -> int:
        return len({member.hospital for member in self.founders if member.trains})

    @cached_property
    def _by_name(self) -> dict[str, Member]:
        return {member.name: member for member in self.members}

    @model_validator(mode="after")
    def _refuse_impossible_studies(self) -> Self:
        settings, training = self.settings, self.settings.training
        if len(set(settings.classes)) < max(2, len(settings.classes)):
            raise ValueError(f"classes must be two or more different names, not {list(settings.classes)}.")
        if self.rehearsal and (settings.start_from or settings.ensemble.brought):
            raise ValueError(
                "A rehearsal uses no model of real patients. Remove start_from and ensemble.brought."
            )
        if len(self.members) > MAX_SITES:
            raise ValueError(f"{len(self.members)} sites is more than the limit of {MAX_SITES}.")
        for key in ("name", "address", "public_key"):
            parties = (*self.members, self.coordinator, self.dealer)
            uses = Counter(getattr(party, key) for party in parties if hasattr(party, key))
            if repeated := [value for value, count in uses.items() if count > 1]:
                raise ValueError(f'Two parties share the {key} "{repeated[0]}". Each needs its own.')
        if settings.kind == "ensemble" and not 2 <= len(self.groups) <= MAX_ENSEMBLE_HOSPITALS:
            raise ValueError(
                f"An ensemble takes 2 to {MAX_ENSEMBLE_HOSPITALS} hospitals, not {len(self.groups)}."
            )
        for key, by_group in (
            ("ledger.hospital_rpc", settings.ledger.hospital_rpc),
            ("ensemble.brought", settings.ensemble.brought),
            ("start_from", settings.start_from),
        ):
            if unknown := set(by_group) - set(self.groups):
                raise ValueError(f"{key} names {sorted(unknown)}, not one of {list(self.groups)}.")
        for member in self.members:
            strange = set(member.unlabelled) - set(settings.classes)
            if strange and settings.task == "multilabel":
                raise ValueError(
                    f"{member.name} says that it does not label {sorted(strange)}, but the study's findings are "
                    f"{list(settings.classes)}. Spell its unlabelled findings like those."
                )
            if member.trains and self.group_of(member) is None:
                raise ValueError(f"{member.name}: a new hospital can join an ensemble for inference only.")
            if member.trains and member.size < settings.ledger.min_size:
                raise ValueError(
                    f"{member.name} has {member.size} training images, under ledger.min_size="
                    f"{settings.ledger.min_size}. Give it more, use fewer sites or lower the minimum."
                )
        for group in self.groups:
            trainers = self.trainers_of(group)
            asked = training.sites_per_round or len(trainers)
            if not training.min_sites <= asked <= len(trainers):
                raise ValueError(
                    f'Group "{group}" has {len(trainers)} training sites, so training.min_sites '
                    f"({training.min_sites}) ≤ training.sites_per_round ({asked}) ≤ {len(trainers)} must hold."
                )
            if self.min_hospitals > (most := min(asked, len({site.hospital for site in trainers}))):
                raise ValueError(f"training.min_hospitals is {self.min_hospitals}; at most {most} can train.")
        if settings.privacy.noise not in NOISE_PLACEMENTS:
            raise ValueError(f"An issued plan must say who adds the noise: one of {list(NOISE_PLACEMENTS)}.")
        if settings.privacy.enabled and (
            objection := NOISE_PLACEMENTS[settings.privacy.noise](self).objection()
        ):
            raise ValueError(objection)
        return self


def _hash(content: dict[str, object]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
