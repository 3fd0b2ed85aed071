"""Raw config values with their sources, and the base class of the typed settings that each package declares."""

import json
import re
from collections.abc import Iterable, Mapping
from copy import copy
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from stcli.errors import InputError
from stcli.limits import MAX_DURATION_DAYS, MAX_INTEGER

OVERRIDE = "-p"
"""The source of the values from `-p` and from keyword arguments."""
_SECONDS_PER_UNIT = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}


class ConfigValue(NamedTuple):
    """An unvalidated value, and the YAML or option that gave it."""

    value: Any
    source: str
    is_builtin: bool = False
    """Whether it comes from a built-in YAML, so that it may be adapted to the data."""


RawConfig = dict[str, ConfigValue]


def tag_with_source(source: str, values: Mapping[str, Any], is_builtin: bool = False) -> RawConfig:
    """Return `values` as a raw config."""
    return {key: ConfigValue(value, source, is_builtin) for key, value in values.items()}


def get_values(raw: RawConfig, keys: Iterable[str] | None = None) -> dict[str, Any]:
    """Return the values of `raw` without their sources; only those of `keys`, if given."""
    return {key: raw[key].value for key in (raw if keys is None else keys) if key in raw}


def list_specified_keys(raw: RawConfig) -> set[str]:
    """List the keys that the user set."""
    return {key for key, item in raw.items() if not item.is_builtin}


def to_plain_values(content: Any) -> Any:
    """Convert `content` to values that JSON can hold. Settings read text as well as they read the value itself."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, set | frozenset | range):
            return list(value)
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return json.loads(json.dumps(content, default=convert_value), parse_constant=str)


def format_value(value: Any) -> str:
    """Return `value` as it is typed after `-p key:`."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(format_value, value))}]"
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def format_overrides(values: Mapping[str, Any]) -> str:
    """Return `values` as comma-separated `key:value` pairs."""
    return ", ".join(f"{key}:{format_value(value)}" for key, value in values.items())


def setting(default: Any, description: str, **limits: Any) -> Any:
    """Declare a key in a settings class.

    Args:
        default: The value if no YAML or override sets the key.
        description: The text that `stcli list keys` shows.
        **limits: Constraints of `pydantic.Field`, such as `ge=1`.

    Returns:
        A pydantic field, to assign to an annotated class attribute.
    """
    return Field(default, description=description, **limits)


def override_default(settings: type[Settings], key: str, default: Any) -> Any:
    """Declare `key` as `settings` does, with another default."""
    field = copy(settings.model_fields[key])
    field.default = default
    return field


def get_choices(annotation: Any) -> tuple[Any, ...]:
    """Return the values of a `Literal` or an optional one; an empty tuple for any other type."""
    literals = [member for member in (annotation, *get_args(annotation)) if get_origin(member) is Literal]
    return get_args(literals[0]) if literals else ()


class Settings(BaseModel):
    """An immutable, validated group of keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @classmethod
    def from_raw(cls, raw: RawConfig) -> Self:
        """Validate the keys that this class declares, and ignore the others."""
        try:
            return cls(**get_values(raw, cls.model_fields))
        except ValidationError as error:
            details = error.errors()[0]
            reason = details["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            if not details["loc"]:
                raise InputError(f"{reason}.") from error
            key = str(details["loc"][0])
            subject = format_overrides(get_values(raw, [key]))
            if "{" in subject:  # a mapping is too long to repeat
                subject = ".".join(map(str, details["loc"]))
            raise InputError(f"{subject} (from {raw[key].source}) is not valid: {reason}.") from error

    def to_dict(self) -> dict[str, Any]:
        """Return JSON values from which the constructor makes equal settings."""
        return self.model_dump(mode="json")

    @model_validator(mode="before")
    @classmethod
    def _match_choices_in_any_case(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        matched = dict(values)
        for key, field in cls.model_fields.items():
            if key in values:
                choices = {str(choice).casefold(): choice for choice in get_choices(field.annotation)}
                matched[key] = choices.get(str(values[key]).casefold(), values[key])
        return matched

    @field_validator("*")
    @classmethod
    def _check_integer_range(cls, value: Any) -> Any:
        items = value if isinstance(value, tuple) else [value]
        if any(isinstance(item, int) and abs(item) > MAX_INTEGER for item in items):
            raise ValueError(f"the limit for an integer is {MAX_INTEGER:,}")
        return value


def make_duration_validator(unit: str) -> BeforeValidator:
    """Return a validator that applies `parse_duration`."""
    return BeforeValidator(lambda value: parse_duration(value, unit))


def parse_duration(value: Any, unit: str) -> float:
    """Convert 90s, 10m, 1h or 1d to a number of `unit`, which is also the unit of a bare number."""
    match = re.fullmatch(r"(\d++\.?\d*|\.\d+)\s*([a-z]*)", str(value).strip().lower())
    if not match or (match[2] or unit) not in _SECONDS_PER_UNIT:
        raise ValueError("expected a duration such as 90s, 10m, 1h or 1d")
    seconds = float(match[1]) * _SECONDS_PER_UNIT[match[2] or unit]
    if seconds > MAX_DURATION_DAYS * _SECONDS_PER_UNIT["d"]:
        raise ValueError(f"the limit for a duration is {MAX_DURATION_DAYS:,} days")
    return seconds / _SECONDS_PER_UNIT[unit]


def ensure_list(value: Any) -> list[Any]:
    """Return an iterable as a list, and wrap anything else. A string, a dict and a frame each count as one item."""
    is_single = isinstance(value, str | dict) or hasattr(value, "columns") or not isinstance(value, Iterable)
    return [value] if is_single else list(value)


def split_commas(value: Any) -> Any:
    """Split a string or an integer at commas. Return any other value unchanged."""
    if isinstance(value, str | int):
        return [item.strip() for item in str(value).split(",")]
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(split_commas), Field(min_length=1)]
AllAsNone = BeforeValidator(lambda value: None if str(value).lower() == "all" else value)
