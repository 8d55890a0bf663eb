"""What every table of settings has in common."""

import difflib
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    model_validator,
)
from pydantic.fields import FieldInfo

from proxy.config import spellings

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Port = Annotated[int, Field(ge=0, le=65535)]
Name = Annotated[str, Field(min_length=1)]
HeaderName = Annotated[str, AfterValidator(spellings.header_name)]
VariableName = Annotated[str, AfterValidator(spellings.variable_name)]


class UnknownKeyError(ValueError):
    def __init__(self, key: str, advice: str) -> None:
        super().__init__(f"unknown key {key!r}; {advice}")
        self.key = key


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, defer_build=True)

    @classmethod
    def fields_by_key(cls) -> dict[str, FieldInfo]:
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        fields = cls.fields_by_key()
        for key, value in given.items() if isinstance(given, dict) else ():
            if key not in fields:
                close = difflib.get_close_matches(key.strip().lower(), fields, 1)
                advice = f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(fields)}"
                raise UnknownKeyError(key, advice)
            if isinstance(value, bool) and fields[key].annotation in (int, float, float | None, Port | None):
                raise ValueError(f"{key} takes a number, not true or false")
        return given

    def _needs(self, key: str, condition: bool, when: str, *, required: bool = True) -> None:
        """A key that belongs to one mode: an error if that mode lacks it, or another would ignore it."""
        if condition and required and not getattr(self, key):
            raise ValueError(f"{when} needs {key}")
        if not condition and getattr(self, key):
            raise ValueError(f"{key} applies only with {when}")
