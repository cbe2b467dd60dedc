"""A study's privacy guarantee in words. The terminal, report, approval page and model card all quote these."""

from dataclasses import dataclass
from typing import Self

from fedward_core.dp.placement import placement_of
from fedward_core.plan import Plan
from fedward_core.settings import SiteLevelPrivacy
from fedward_core.unit import Unit

_ALL_BUT_THE_COORDINATOR = (
    "everyone but the coordinator, which adds the noise and is kept from the model by encryption"
)
_UNKNOWN_ADVERSARY = "those that the study which made the model names"


@dataclass(frozen=True)
class Guarantee:
    """What (ε, δ) protects, and against whom."""

    epsilon: float | None
    """None if privacy is off."""
    delta: float | None
    unit: Unit | None = None
    """None for a study that recorded no unit."""
    unit_source: str | None = None
    """Where the data names the unit, such as `the column "MRN"`. Only a site knows it."""
    against: str = _UNKNOWN_ADVERSARY
    """Whom it holds against, as words that follow "against"."""
    site_level: SiteLevelPrivacy | None = None

    @classmethod
    def of(cls, plan: Plan, *, epsilon: float | None = None, unit_source: str | None = None) -> Self:
        """The plan's guarantee. Give `epsilon` to state what was spent instead of what the plan allows."""
        privacy = plan.settings.privacy
        if not privacy.enabled:
            return cls(None, None, plan.unit, site_level=privacy.site_level)
        against = placement_of(plan).against
        spent = privacy.epsilon if epsilon is None else epsilon
        return cls(spent, privacy.delta, plan.unit, unit_source, against, privacy.site_level)

    def short(self) -> str:
        """Such as "ε = 8, δ = 1e-05 per image", or "off"."""
        return (
            "off" if self.epsilon is None else f"ε = {self.epsilon:.3g}, δ = {self.delta:g} {self.per_unit}"
        )

    @property
    def per_unit(self) -> str:
        """Such as "per lesion"."""
        return f"per {self.unit}" if self.unit else "per patient id, or per image where the data names none"

    @property
    def warning(self) -> str | None:
        """Why a person may be protected less than ε says, if the unit is narrower than a patient."""
        if self.epsilon is None or self.unit in ("patient", None):
            return None
        return (
            f"The data does not say which {self.unit}s belong to one person. "
            f"Someone with several {self.unit}s is protected less than ε says."
        )

    def sentences(self) -> list[str]:
        """The whole guarantee, one short paragraph each."""
        if self.epsilon is None:
            sentences = [
                "Patient privacy is off. No ε limits what the model or its answers reveal about anyone."
            ]
        else:
            sentences = [
                f"The study has differential privacy with {self.short()}. This holds against {self.against}.",
                *filter(None, [self._source(), self.warning]),
                "A person seen at two sites counts at each. The sizes that sites declare are not covered.",
            ]
        if level := self.site_level:
            sentences.append(
                f"Each site's updates as a whole have ε = {level.epsilon:g} and δ = {level.delta:g}. "
                f"That holds against {_ALL_BUT_THE_COORDINATOR}."
            )
        return sentences

    def _source(self) -> str | None:
        if not self.unit_source or self.unit in ("image", None):
            return None
        return f"Each image's {self.unit} comes from {self.unit_source}."
