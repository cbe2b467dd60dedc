"""Completing a new plan's models, so that every site builds the same ones whenever it joins."""

from pathlib import Path

from fedward_core.errors import ModelError
from fedward_core.files import write_atomically
from fedward_core.models.features import FeatureExtractor
from fedward_core.models.published import handed_digest, hub_repository, pin_of, weights_file
from fedward_core.plan import Plan
from fedward_core.settings import ModelSettings


def pin_models(plan: Plan, weights_folder: Path) -> Plan:
    """The plan with each model's published weights pinned. Call it before anyone has seen the plan."""
    used = {plan.model_of(group) for group in plan.groups}

    def spelled_out(model: ModelSettings, key: str) -> dict[str, object]:
        try:
            return (pinned(model, weights_folder) if model in used else model).model_dump()
        except ModelError as error:
            raise ModelError(f"{error} Its settings are {key}.KEY=VALUE.") from None

    values, entries = plan.model_dump(exclude_unset=True), plan.settings.ensemble.models
    if plan.settings.kind == "ensemble" and entries:
        models = [spelled_out(model, f"ensemble.models.{place}") for place, model in enumerate(entries)]
        values["settings"]["ensemble"]["models"] = models
    else:
        values["settings"]["model"] = spelled_out(plan.settings.model, "model")
    return Plan.parse(values, source="The plan")


def copy_weights(plan: Plan, weights_folder: Path) -> None:
    """Put the plan's weights from timm's registry in the folder, so that they can be handed to the sites."""
    for model in {plan.model_of(group) for group in plan.groups}:
        digest = handed_digest(model)
        if (
            digest
            and (file := weights_file(model, model.pin, weights_folder))
            and file.parent != weights_folder
        ):
            write_atomically(weights_folder / f"{digest}.safetensors", file.read_bytes())


def pinned(model: ModelSettings, weights_folder: Path | None) -> ModelSettings:
    """The settings with their pin and, for a frozen backbone, with the blocks and pooling that were left open."""
    if model.train != "head":
        return model.model_copy(update={"pin": pin_of(model)})
    if not (model.pretrained or model.weights_sha256 or model.focus or hub_repository(model.name)):
        return model
    outline = FeatureExtractor(model, 0, weights_folder).outline
    if model.focus and not outline.parts:
        # A plan of fedward 0.1 with these settings ignores `focus`. A new one must not.
        return pinned(model.model_copy(update={"pooling": ("focus",)}), weights_folder)
    blocks = model.feature_blocks or outline.taps or None
    model = model.model_copy(update={"pin": outline.pin, "feature_blocks": blocks})
    outline.remember(model)
    return model
