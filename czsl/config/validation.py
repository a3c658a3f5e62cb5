"""Checks config values against type annotations, so that each range is declared once, beside its use."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_type_hints

import pydantic
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from czsl.utils.errors import CzslError, did_you_mean
from czsl.utils.files import HUB_SCHEME

Count = Annotated[int, Field(ge=1, strict=True)]
CountOrZero = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
Weight = Annotated[float, Field(ge=0, strict=True)]
Fraction = Annotated[float, Field(ge=0, le=1, strict=True)]
Dropout = Annotated[float, Field(ge=0, lt=1, strict=True)]


def _absolute(value: object) -> object:
    # Hydra reads a folder called 2024 as a number.
    is_path = isinstance(value, str | int | Path) and not isinstance(value, bool)
    return os.path.abspath(os.path.expanduser(str(value))) if is_path else value


def _absolute_unless_on_hub(value: object) -> object:
    return value if str(value).startswith(HUB_SCHEME) else _absolute(value)


UserPath = Annotated[Path, BeforeValidator(_absolute)]
RunPath = Annotated[Path, BeforeValidator(_absolute_unless_on_hub)]  # also hf-hub:OWNER/NAME
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class Settings(BaseModel):
    """A section of a config. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _no_decimals_as_text(cls, value: object, info: pydantic.ValidationInfo) -> object:
        """A YAML file gives 1.10 as 1.1, and what was written is lost."""
        kind = cls.model_fields[str(info.field_name)].annotation
        texts = [*value, *value.values()] if kind == dict[str, str] and isinstance(value, dict) else []
        if any(isinstance(text, float) for text in ([value] if kind in (str, str | None) else texts)):
            raise ValueError("YAML has read a name as a number, which may have changed it, so put it in quotes")
        return value


SettingsT = TypeVar("SettingsT", bound=Settings)


def parse(schema: type[SettingsT], values: Mapping[str, Any], section: str = "") -> SettingsT:
    """Checks `values` against `schema`. Raises CzslError with a line for each wrong key, named below `section`."""
    try:
        return schema.model_validate(values)
    except pydantic.ValidationError as error:
        problems: dict[str, list[str]] = {}
        for detail in error.errors():
            key, siblings = _locate(schema, detail["loc"])
            key = f"{section}.{key}" if section else key
            if detail["type"] == "extra_forbidden":
                hint = (
                    did_you_mean(str(detail["loc"][-1]), siblings)
                    or f" Remove it; if the experiment sets it, add '~{key}'."
                )
                problems[f"{key} is not a known key.{hint}"] = []
            elif detail["type"] == "missing" or detail["input"] in (None, "???"):
                problems[f"{key} has no value. Add {key}=... to the command."] = []
            else:
                reason = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
                problems.setdefault(f"{key}={detail['input']} is not valid", []).append(reason)
        lines = [f"{problem}: {', or '.join(why)}." if why else problem for problem, why in problems.items()]
        raise CzslError("\n".join(lines)) from None


def _locate(schema: Any, location: tuple[int | str, ...]) -> tuple[str, list[str]]:
    """The dotted key of an error, without pydantic's suffixes for union members, and the keys beside it."""
    parts = []
    siblings = []
    for part in location:
        if not (isinstance(schema, type) and issubclass(schema, Settings)):
            break
        parts.append(str(part))
        siblings = list(schema.model_fields)
        schema = schema.model_fields[str(part)].annotation if part in siblings else None
    return ".".join(parts), siblings


def parse_options(target: type, values: Mapping[str, Any], section: str) -> dict[str, Any]:
    """Checks `values` against the keyword-only arguments of a class's constructor."""
    constructor = inspect.getattr_static(target, "__init__")
    hints = get_type_hints(constructor, include_extras=True)
    fields: dict[str, Any] = {
        name: (hints.get(name, Any), ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in inspect.signature(constructor).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    return dict(parse(pydantic.create_model(target.__name__, __base__=Settings, **fields), values, section))
