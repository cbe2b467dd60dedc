"""How a plan is written into a contract, and where a study's contracts are."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from contracts import abi
from contracts.transaction import Transaction
from fedward_core.errors import IntegrityError, LedgerError
from fedward_core.files import write_atomically
from fedward_core.plan import Member, Plan
from fedward_core.schema import Schema

SEATS_PER_BATCH = 100
NO_GROUP = 0xFFFF
UNBOUNDED = 2**64 - 1
"""The ε of a site whose privacy is off."""

Seat = tuple[str, bytes, int, int, bool]


class Location(Schema):
    """Where one contract is."""

    chain_id: Annotated[int, Field(ge=0)]
    address: Annotated[str, Field(pattern="^0x[0-9a-f]{40}$")]
    first_block: Annotated[int, Field(ge=0)]


class Deployment(Schema):
    """Where a study's contracts are. It need not be trusted: `Ledger.verify` checks it against the plan."""

    format: Literal[1] = 1
    consortium: Location
    hospitals: dict[str, Location] = Field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file that says where a study's contracts are."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError, ValueError:
            raise IntegrityError(f"{path} is missing or was altered. Restore it from a backup.") from None

    def save(self, path: Path) -> None:
        """Write that file."""
        write_atomically(path, self.model_dump_json(indent=2))

    def location(self, hospital: str | None) -> Location:
        """Where a hospital's own contract is, or with None where the consortium's is."""
        if hospital is not None and hospital not in self.hospitals:
            raise IntegrityError(
                f"ledger.json lacks the contract of {hospital}. Get it from the coordinator again."
            )
        return self.consortium if hospital is None else self.hospitals[hospital]


@dataclass(frozen=True)
class Terms:
    """What the consortium's contract, or one hospital's, must have been created with."""

    plan: Plan
    hospital: str | None = None

    @property
    def title(self) -> str:
        """The chain's name in a message."""
        return "the consortium's chain" if self.hospital is None else f"the chain of {self.hospital}"

    @property
    def study(self) -> bytes:
        """Names the contract in each write. A hospital's differs, so no record fits two chains."""
        study = bytes.fromhex(self.plan.study_id)
        return study if self.hospital is None else abi.hash_of(["bytes32", "string"], [study, self.hospital])

    @property
    def pool(self) -> int:
        """The wei that the coordinator pays in on creating the contract."""
        return self.plan.settings.ledger.reward_pool if self.hospital is None else 0

    @cached_property
    def batches(self) -> list[tuple[list[Seat], bytes]]:
        """The founders' seats in batches, each with the hash of the batches after it.

        The first batch is empty. Its hash goes into the contract's creation, and so fixes all the founders.
        """
        seats = [
            seat_of(self.plan, site) for site in self.plan.founders if self.hospital in (None, site.hospital)
        ]
        batches = []
        rest = bytes(32)
        for start in reversed(range(0, len(seats), SEATS_PER_BATCH)):
            batches.append((seats[start : start + SEATS_PER_BATCH], rest))
            rest = abi.hash_of(["(address,bytes32,uint16,uint16,bool)[]", "bytes32"], batches[-1])
        return [([], rest), *reversed(batches)]

    @property
    def creation_code(self) -> bytes:
        """The data of the transaction that creates the contract."""
        plan = self.plan
        root = bytes.fromhex(plan.study_id)
        founders = self.batches[0][1]
        arguments = [self.study, root, founders, plan.settings.ledger.min_size, len(plan.groups)]
        if plan.contract > 1:
            arguments += [plan.settings.training.min_sites, plan.min_hospitals]
        return abi.creation_code(plan.contract, *arguments)

    def check_creation(self, creation: Transaction | None) -> None:
        """Raise IntegrityError unless the coordinator created the contract from the shipped code and this plan.

        Comparing the deployed code would not do: another constructor could leave that code with forged storage.
        """
        found = creation and (creation.to, creation.sender, creation.data, creation.value)
        if found != (b"", self.plan.coordinator.address, self.creation_code, self.pool):
            raise IntegrityError(
                f"The contract on {self.title} was not created from this plan and this release's code. "
                "The plan was altered, or the ledger belongs to another study or release."
            )


def chains_of(plan: Plan) -> list[Terms]:
    """The terms of the consortium's contract, then of each hospital's own."""
    return [Terms(plan, hospital) for hospital in (None, *plan.settings.ledger.hospital_rpc)]


def seat_of(plan: Plan, site: Member) -> Seat:
    """A site's place in the contract: its address, the hash of its terms, its hospital, group and role."""
    terms = abi.hash_of(
        ["string", "bytes32", "uint32"], [site.name, bytes.fromhex(site.public_key), site.size]
    )
    group = plan.group_of(site)
    number = NO_GROUP if group is None else group_number(plan, group)
    return site.address, terms, plan.hospitals.index(site.hospital), number, site.trains


def group_number(plan: Plan, group: str) -> int:
    """The number by which the contract knows a group."""
    if group not in plan.groups:
        raise LedgerError(f'"{group}" is not a group of this study. Its groups are {list(plan.groups)}.')
    return plan.groups.index(group)


def millionths(epsilon: float | None) -> int:
    """ε as the ledger stores it, rounded up."""
    if epsilon is None:
        return UNBOUNDED
    if not 0 <= epsilon < 1e9:
        raise LedgerError(f"ε is {epsilon}. It must be from 0 to 1e9, or None when privacy is off.")
    return int(Decimal(str(float(epsilon))).scaleb(6).to_integral_value(ROUND_CEILING))
