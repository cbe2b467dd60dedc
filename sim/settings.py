"""A simulation's settings: a study's, plus where the data is and how it is dealt out."""

from typing import Literal

from pydantic import Field

from fedward_core.schema import Schema
from fedward_core.settings import DataSettings, PartitionSettings, StudySettings

EngineChoice = Literal["auto", "process", "flower"]


class Earlier(Schema):
    run: str
    """The folder of an earlier simulation."""
    round: int | None = Field(default=None, ge=1)
    """One of its final versions that is kept. Empty means the last."""


class SimulationSettings(StudySettings):
    out: str | None = None
    """The run's folder, which must be new or empty. Empty means a new folder under `runs`."""
    data: DataSettings = DataSettings()
    partition: PartitionSettings = PartitionSettings()
    unlabelled: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The findings that a simulated site or hospital does not label, as `{name: [findings]}`."""
    weights_file: tuple[str, ...] = ()
    """The safetensors files, by absolute path, that `model.weights_sha256` refers to."""
    continue_from: Earlier | None = None
    engine: EngineChoice = "auto"
    """Whether sites run as threads of one process, or on Flower's engine. `auto` takes the faster."""

    @property
    def chosen_task(self) -> str | None:
        """The task if the user set one. Otherwise a simulation reads it from the data."""
        return self.task if "task" in self.model_fields_set else None

    def study(self, **changes: object) -> StudySettings:
        values = self.model_dump(include=set(StudySettings.model_fields))
        return StudySettings.parse(values | changes, source="settings")
