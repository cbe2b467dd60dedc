"""Parsing at the edge: outside values become frozen, typed objects, or one error that lists every fault."""

import difflib
from pathlib import Path
from typing import Any, Self, get_args

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, core_schema

from fedward_core.errors import PlanError

MAX_YAML_BYTES = 2**20


class Schema(BaseModel):
    """Frozen, and closed to unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: object, *, source: str) -> Self:
        """Validate `values`, which came from `source` (a file name, say)."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = dict.fromkeys(_describe(cls, fault) for fault in error.errors())
            raise PlanError("\n".join(f"{source}: {fault}" for fault in faults)) from None

    @classmethod
    def read_yaml(cls, path: Path) -> Self:
        return cls.parse(load_yaml(path), source=str(path))

    @model_validator(mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, values: Any) -> Any:
        # YAML reads `off` and `no` as False, which pydantic would then take for the number 0.
        for key, value in values.items() if isinstance(values, dict) else ():
            known = cls.model_fields.get(key)
            if isinstance(value, bool) and known and bool not in _types_in(known.annotation):
                raise ValueError(f"{key} is not a switch, so it cannot be {str(value).lower()}.")
        return values


class OneOf:
    """Annotates a text that must be one of `names`, where those are known only at run time."""

    def __init__(self, *names: str) -> None:
        self.names = names

    def __get_pydantic_core_schema__(self, *_: object) -> core_schema.CoreSchema:
        return core_schema.literal_schema(list(self.names))


def load_yaml(path: Path) -> dict[str, Any]:
    """A file that people edit. A key given twice is refused, as one of its values would silently win."""
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise PlanError(f"{path} is over the limit of {MAX_YAML_BYTES} bytes. Name the settings file.")
        with path.open("rb") as file:
            values = OmegaConf.to_container(OmegaConf.load(file))
    except (OSError, yaml.YAMLError, OmegaConfBaseException, RecursionError) as error:
        raise PlanError(f"{path} cannot be read as YAML. Mend it, and save it as UTF-8: {error}") from None
    if not isinstance(values, dict) or not values:
        raise PlanError(f"{path} holds no settings. Write lines of `key: value`.")
    return {str(key): value for key, value in values.items()}


def keys_of(schema: type[Schema], prefix: str = "") -> list[str]:
    """Every dotted key that `schema` accepts."""
    keys = []
    for name, field in schema.model_fields.items():
        keys.append(prefix + name)
        for part in _types_in(field.annotation):
            if isinstance(part, type) and issubclass(part, Schema):
                keys += keys_of(part, f"{prefix}{name}.")
    return keys


def nearest(name: str, valid: list[str]) -> str:
    """The valid name most like `name`; a dotted key also matches by its last part."""

    def likeness(key: str) -> float:
        whole, end = (
            difflib.SequenceMatcher(None, name.lower(), text.lower()).ratio()
            for text in (key, key.rpartition(".")[2])
        )
        return max(whole, 0.9 * end)

    return max(valid, key=likeness)


def _types_in(annotation: object) -> list[object]:
    return [annotation, *(inner for part in get_args(annotation) for inner in _types_in(part))]


def _describe(schema: type[Schema], fault: ErrorDetails) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        value = fault["input"]
        while isinstance(value, dict) and value:
            inner, value = next(iter(value.items()))
            key += f".{inner}"
        return f'unknown key "{key}". Did you mean "{nearest(key, keys_of(schema))}"?'
    if fault["type"] == "missing":
        return f"{key} is missing. Add it."
    if fault["type"] == "value_error":
        return (f"{key}: " if key else "") + fault["msg"].removeprefix("Value error, ")
    return f"{key or 'the content'} is {fault['input']!r:.80}. {fault['msg']}."
