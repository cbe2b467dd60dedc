"""What `simulate` takes in Python beside plain settings: data in memory, and models as functions."""

from collections.abc import Mapping

from fedward_core.data.in_memory import GivenData, split_off_data
from fedward_core.errors import PlanError

_OWN_OUTPUT: dict[str, object] = {"feature_blocks": [-1], "pooling": ["mean"], "int8": False}
"""If such a model is frozen, its own output is the features, whatever the study chose for its usual backbone."""


def separate(values: Mapping[str, object]) -> tuple[dict[str, object], GivenData | None]:
    """Plain settings, in which each model function is replaced by its name, and any data in memory."""
    settings = dict(values)
    given = None
    if settings.get("data") is not None:
        given, settings["data"] = split_off_data(settings["data"])
    if callable(settings.get("model")):
        settings["model"] = {"name": settings["model"]}
    functions: list[object] = []
    for key in ("model", "ensemble"):
        if key in settings:
            settings[key] = _named(settings[key], functions)
        if key == "model" and functions:  # Otherwise the study's own list of models would take its place.
            ensemble = settings.get("ensemble", {})
            settings["ensemble"] = {"models": [], **ensemble} if isinstance(ensemble, Mapping) else ensemble
    if functions and settings.setdefault("engine", "process") != "process":
        raise PlanError(
            "A model that is given as a function exists only in this process. Leave engine unset."
        )
    return settings, given


def _named(value: object, functions: list[object]) -> object:
    """`value` with each function in it registered and replaced by its name. They are added to `functions`."""
    if isinstance(value, list | tuple):
        return [_named({"name": each} if callable(each) else each, functions) for each in value]
    if not isinstance(value, Mapping):
        return value
    named = {key: _named(each, functions) for key, each in value.items()}
    if callable(function := named.get("name")):
        from fedward_core.models.factories import register_model

        functions.append(function)
        # The function makes the starting weights itself, so there is nothing to download.
        named = _OWN_OUTPUT | named | {"name": register_model(function), "pretrained": False}
    return named
