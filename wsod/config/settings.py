"""The base class of all settings, and one-line messages for validation errors."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from wsod.errors import WsodError, suggest_closest

Count = Annotated[int, Field(ge=1)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]
CanvasSide = Annotated[int, Field(ge=64, le=2048, multiple_of=32)]


def parse_null(value: object) -> object:
    """Return None if `value` is "null": Snakemake's --config passes every nested value as a string."""
    return None if value == "null" else value


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _normalize_input(cls, raw_values: Any) -> Any:
        """Reject unknown keys in `raw_values`, parse nulls, and fill nested groups with their defaults."""
        if not isinstance(raw_values, Mapping):
            return raw_values
        for key in raw_values:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest_closest(key, cls.model_fields)}")
        values = {key: parse_null(value) for key, value in raw_values.items()}
        for key, value in values.items():
            default = cls.model_fields[key].default
            if isinstance(default, Settings) and isinstance(value, Mapping):
                # Omitted keys take this field's defaults, which may differ from those of the group's class.
                values[key] = {**dict(default), **value}
        return values


SettingsT = TypeVar("SettingsT", bound=Settings)


def validate_settings(schema: type[SettingsT], raw_values: Any, *location: str) -> SettingsT:
    """Validate and parse settings.

    Args:
        schema: The settings class.
        raw_values: The user's values, as parsed from YAML.
        *location: The key path of these settings, such as "nodes", "p1". It prefixes each message.

    Raises:
        WsodError: With one line for each invalid setting.
    """
    try:
        return schema.model_validate(raw_values)
    except ValidationError as error:
        messages = [_format_validation_error(details, location) for details in error.errors()]
        raise WsodError("\n".join(messages)) from None


def _format_validation_error(details: Mapping[str, Any], location: tuple[str, ...]) -> str:
    key = ".".join(map(str, (*location, *details["loc"]))) or "config"
    match details["type"]:
        case "value_error":
            return f"{key}: {details['ctx']['error']}"
        case "missing":
            return f"{key}: this setting is required."
        case "literal_error":
            choices = re.findall(r"'([^']*)'", details["ctx"]["expected"])
            suggestion = suggest_closest(details["input"], choices)
            return f"{key}: {details['input']!r} is not valid. {suggestion}"
    return f"{key}: {details['input']!r} is not valid. {details['msg']}."
