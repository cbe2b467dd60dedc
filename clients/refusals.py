"""The sums that a site has refused. It keeps its own list, which no version of the ledger can shorten."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from fedward_core.files import is_present, write_atomically
from fedward_core.schema import Schema


class Refusals(Schema):
    format: Literal[1] = 1
    rounds: dict[str, int] = Field(default_factory=dict)
    """The round of each refused version, by its digest."""

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes()) if is_present(path) else cls()

    def add(self, path: Path, digest: str, round_: int) -> None:
        write_atomically(path, Refusals(rounds=self.rounds | {digest: round_}).model_dump_json())

    def before(self, round_: int) -> int:
        """How many of the refused sums came before this round."""
        return sum(refused < round_ for refused in self.rounds.values())
