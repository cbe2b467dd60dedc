"""The test histograms that sites release and sign, and `released.json`, in which the coordinator keeps them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from fedward_core.dp.schedule import Schedule
from fedward_core.files import write_atomically
from fedward_core.folders import RunFolder
from fedward_core.identity import Identity, signer_of
from fedward_core.pairing import MaskKey
from fedward_core.plan import Plan
from fedward_core.schema import Schema
from fedward_core.scores.noised import score_released
from fedward_core.scores.sheet import Scores
from fedward_core.summary import Figures


class _Signed(Schema):
    rows: Mapping[str, Sequence[float]]
    """A row of histograms for each way in which the test patients were scored."""
    signature: Annotated[str, Field(pattern="^([0-9a-f]{130})?$")] = ""

    def signed(self, plan: Plan, identity: Identity) -> Self:
        return self.model_copy(update={"signature": identity.sign(self._statement(plan)).hex()})

    def is_from(self, plan: Plan, site: str) -> bool:
        """Whether these are histograms of the plan's task, just as `site` signed them in this study."""
        member = plan.member(site)
        fits = {len(row) for row in self.rows.values()} == {plan.task.histogram_length}
        signer = signer_of(self._statement(plan), bytes.fromhex(self.signature))
        return fits and member.trains and signer == member.address

    def _statement(self, plan: Plan) -> bytes:
        values = json.dumps(self.model_dump(exclude={"signature"}), sort_keys=True)
        return f"test histograms {plan.study_id} {values}".encode()


class Histograms(_Signed):
    """One site's, with the whole noise."""

    rows: dict[str, list[Annotated[float, Field(ge=-1e15, le=1e15)]]]


class MaskedHistograms(_Signed):
    """One site's part of a masked sum. Without all the other parts, it is uniformly random."""

    rows: dict[str, list[Annotated[int, Field(ge=0, lt=2**64)]]]
    pairing: str
    """Names the sum that it belongs to."""
    noise_share: Annotated[float, Field(ge=0, le=1)]
    """The part of the noise's variance that the site added. It follows from whose keys the site has confirmed."""


class ReleasedSum(Schema):
    """Test histograms that were summed under masks, with shared noise."""

    sites: tuple[str, ...]
    deviation: float
    """Of the noise in each cell."""
    histograms: dict[str, list[float]]
    """By what was scored."""


class Released(Schema):
    """`released.json`: the noised test histograms that the sites sent. Format 3 added what they signed."""

    format: Literal[1, 2, 3] = 3
    histograms: dict[str, dict[str, list[float]]]
    """By site and by what was scored. Empty if the sites shared their noise."""
    signatures: dict[str, str] = Field(default_factory=dict)
    """Each site's, on its `histograms`."""
    mask_keys: dict[str, MaskKey] = Field(default_factory=dict)
    """Where the sites share their noise: the members of the one masked sum."""
    parts: dict[str, MaskedHistograms] = Field(default_factory=dict)
    """Their parts so far."""
    total: ReleasedSum | None = None
    """What the parts add up to, once all have come."""

    @classmethod
    def load(cls, run: Path) -> Self:
        path = RunFolder(run).released_file
        return cls.model_validate_json(path.read_bytes()) if path.exists() else cls(histograms={})

    def save(self, run: Path) -> None:
        write_atomically(RunFolder(run).released_file, self.model_dump_json())

    @property
    def sites(self) -> tuple[str, ...]:
        """Whose histograms it holds."""
        return self.total.sites if self.total else tuple(self.histograms)

    def summed(self, scored: str, sites: list[str] | None = None) -> np.ndarray | None:
        if self.total:
            is_whole = sites is None or set(sites) >= set(self.total.sites)
            return (
                np.array(self.total.histograms[scored])
                if is_whole and scored in self.total.histograms
                else None
            )
        parts = [
            by[scored] for site, by in self.histograms.items() if scored in by and site in (sites or [site])
        ]
        return np.sum(parts, axis=0) if parts else None

    def scores(self, plan: Plan, scored: str, sites: list[str] | None = None) -> Scores | None:
        """The figures of `sites` together, by default of all. None if none of them released `scored`."""
        if (summed := self.summed(scored, sites)) is None:
            return None
        if self.total:
            return score_released(plan.task, summed, self.total.deviation)
        # A site's rows share one release, whose noise grows with their number.
        rows = sum(
            len(by) for site, by in self.histograms.items() if scored in by and site in (sites or [site])
        )
        release = Schedule(plan).single_release(clip=plan.task.histogram_sensitivity)
        noise = release.noise_multiplier * release.clip * rows**0.5 if release else 0.0
        return score_released(plan.task, summed, noise)

    def figures(self, plan: Plan, scored: str) -> Figures | None:
        """What a summary reports for all the sites together."""
        scores = self.scores(plan, scored)
        return Figures.of(scores, plan.settings.classes) if scores else None
