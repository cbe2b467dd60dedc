"""From `KEY=VALUE` words to typed settings: Hydra composes a study, a settings file and the overrides."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fedward_core.errors import PlanError
from fedward_core.flower.isolation import absolute
from fedward_core.schema import keys_of, load_yaml, nearest
from sim.settings import SimulationSettings

CONF = Path(__file__).with_name("conf")
STUDIES = sorted(path.stem for path in CONF.glob("study/*.yaml"))
MAX_SWEEP = 1000

# Taken as typed: Hydra's grammar would choke on a space, bracket or comma in a path.
_PATHS = ("out", "data.path", "data.root", "continue_from.run")
_TEXTS: tuple[str, ...] = (
    *_PATHS,
    "data.patient_pattern",
    "config",
    "name",
    "ledger.rpc",
    "model.weights_sha256",
)
_TEXTS += tuple(key for key in keys_of(SimulationSettings) if key.startswith("about."))
_SECTIONS = {key.rpartition(".")[0] for key in keys_of(SimulationSettings)}


def settings_from(overrides: Sequence[str], values: Mapping[str, object] | None = None) -> SimulationSettings:
    """One study's settings. `study=NAME` picks the start, and `config=FILE` lays a YAML file over it."""
    (settings, *more) = sweep_from(overrides, values)
    if more:
        raise PlanError("A list of values is a sweep, which only `fedward simulate` runs. Give one value.")
    return settings


def sweep_from(
    overrides: Sequence[str], values: Mapping[str, object] | None = None
) -> list[SimulationSettings]:
    """The settings for every combination in a Hydra sweep such as `seed=0,1,2`, each with its own `out`."""
    choices = dict(map(_parse, overrides)) | {key: [value] for key, value in _dotted(values or {})}
    combinations = list(itertools.islice(itertools.product(*choices.values()), MAX_SWEEP + 1))
    if len(combinations) > MAX_SWEEP:
        raise PlanError(f"The sweep has more than {MAX_SWEEP} runs. Split it.")
    sweep = [_compose(dict(zip(choices, picked, strict=True))) for picked in combinations]
    if len(sweep) == 1 or sweep[0].out is None:
        return sweep
    return [each.model_copy(update={"out": f"{each.out}/{number}"}) for number, each in enumerate(sweep)]


def _dotted(values: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and value and prefix + key in _SECTIONS:
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, str(value) if isinstance(value, Path) else value


def _parse(word: str) -> tuple[str, list[object]]:
    key, equals, text = word.partition("=")
    key = key.lstrip("+")
    if not (key and equals):
        raise PlanError(
            f'"{word}" is not KEY=VALUE. Write it as, say, {nearest(key, keys_of(SimulationSettings))}=...'
        )
    if key in _TEXTS:
        return key, [None if text == "null" else text]
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
        if override.is_sweep_override():
            values = itertools.islice(override.sweep_string_iterator(), MAX_SWEEP + 1)
            return key, [OverridesParser.create().parse_override(f"key={value}").value() for value in values]
    except HydraException:
        raise PlanError(
            f"The value in {word!r} cannot be read. Put text with spaces or signs in quotes."
        ) from None
    return key, [override.value()]


def _compose(chosen: dict[str, Any]) -> SimulationSettings:
    file = chosen.pop("config", None)
    from_file = load_yaml(Path(absolute(file))) if file else {}
    in_file = from_file.pop("study", "demo")
    study = str(chosen.pop("study", in_file))
    if study not in STUDIES:
        raise PlanError(
            f'There is no study "{study}". Did you mean "{nearest(study, STUDIES)}"? All: {STUDIES}.'
        )
    with initialize_config_dir(str(CONF), version_base=None):
        config = compose("config", [f"study={study}"])
    OmegaConf.set_struct(config, False)
    key = file
    try:
        config.merge_with(from_file)
        _anchor_paths(config, Path(absolute(file)).parent if file else Path())
        for key, value in chosen.items():
            OmegaConf.update(config, key, absolute(value) if key in _PATHS and value else value)
    except (OmegaConfBaseException, ValueError, TypeError) as error:
        raise PlanError(f"{key} does not fit the study's settings: {str(error).splitlines()[0]}.") from None
    values: Any = OmegaConf.to_container(config)
    _inherit_model(values)
    return SimulationSettings.parse(values, source=file or f"study={study}")


def _anchor_paths(config: DictConfig, folder: Path) -> None:
    """A path in a settings file is relative to that file."""
    for key in _PATHS:
        if isinstance(path := OmegaConf.select(config, key), str):
            OmegaConf.update(config, key, absolute(path if path.startswith("~/") else str(folder / path)))


def _inherit_model(values: dict[str, Any]) -> None:
    ensemble, shared = values.get("ensemble"), values.get("model", {})
    if isinstance(ensemble, dict) and isinstance(ensemble.get("models"), list) and isinstance(shared, dict):
        entries = [entry if isinstance(entry, dict) else {"name": entry} for entry in ensemble["models"]]
        ensemble["models"] = [shared | entry for entry in entries]
