"""`wiring.json`: how this start of the coordinator reaches the chain and the sites."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from fedward_core.files import write_atomically
from fedward_core.folders import RunFolder
from fedward_core.schema import Schema


class Wiring(Schema):
    format: Literal[1] = 1
    rpc: str
    identity: str
    """The file with the coordinator's keys."""
    nodes: dict[str, int] = Field(default_factory=dict)
    """In a deployment, each site's SuperNode."""
    simulated_homes: dict[str, str] = Field(default_factory=dict)
    """In a simulation, each site's home, which any virtual node can open."""

    @property
    def is_simulation(self) -> bool:
        return bool(self.simulated_homes)

    def save(self, folder: Path) -> None:
        write_atomically(RunFolder(folder).wiring_file, self.model_dump_json(indent=2))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.model_validate_json(RunFolder(folder).wiring_file.read_bytes())
