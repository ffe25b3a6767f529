"""The base of every request type, and the field types that they share."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from keepwarm.server.http import jsontext, limits, warnings
from keepwarm.server.http.errors import invalid

T = TypeVar("T")
Ignored = Mapping[str, Sequence[object]]

INT32_MAX = 2**31 - 1
# Clients written in Go send "" for a choice that was not made.
CHOICES = ("encoding_format", "function_call", "reasoning_format", "response_format", "tool_choice")
ROLES = {
    "function": "tool",
    "ipython": "tool",
    "model": "assistant",
    "ai": "assistant",
    "human": "user",
}


class Wire(BaseModel):
    """Null means absent, and unknown fields are ignored."""

    model_config = ConfigDict(allow_inf_nan=False)

    # Fields that would change the reply and are not implemented, with the values that do nothing.
    ignored: ClassVar[Ignored] = {}
    # Fields without which the request makes no sense, and what to send instead.
    refused: ClassVar[Mapping[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _screen(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        given = {
            name: value
            for name, value in data.items()
            if value is not None and not (name in CHOICES and value == "")
        }
        for name in cls.refused.keys() & given.keys():
            raise invalid(name, f"keepwarm does not implement this. {cls.refused[name]}")
        used = (
            name for name, idle in cls.ignored.items() if name in given and given[name] not in idle
        )
        warnings.left_out("field", used)
        return given

    def to_json(self, only: set[str] | None = None) -> jsontext.Json:
        return self.model_dump(include=only, by_alias=True, exclude_none=True)


def _within_schema_limit(schema: jsontext.Json) -> jsontext.Json:
    if len(jsontext.dump(schema)) > limits.SCHEMA_CHARACTERS:
        raise ValueError(f"the schema is over the limit of {limits.SCHEMA_CHARACTERS} characters")
    return schema


def _few_alternatives(count: int) -> int:
    if count > limits.TOP_LOGPROBS:
        warnings.warn(f"At most {limits.TOP_LOGPROBS} alternatives are given for each token.")
    return min(count, limits.TOP_LOGPROBS)


def within(least: float, most: float) -> AfterValidator:
    """llama-server and Ollama take a number that is out of range, mostly as the nearest one."""

    def nearest(number: float, field: ValidationInfo) -> float:
        if (taken := min(max(number, least), most)) != number:
            warnings.warn(f"{field.field_name} is out of range, so it is taken as {taken}.")
        return taken

    return AfterValidator(nearest)


def _whole(number: Any) -> Any:
    """A slider may give 40.5."""
    return int(number) if isinstance(number, float) and math.isfinite(number) else number


def also(*names: str | AliasPath) -> Any:
    """An optional field that goes by any of these names. The first one given counts."""
    return Field(None, validation_alias=AliasChoices(*names))


Many = Annotated[list[T], Field(max_length=limits.MESSAGES, fail_fast=True)]
Tools = Annotated[list[T], Field(max_length=limits.TOOLS, fail_fast=True)]
Name = Annotated[str, Field(max_length=limits.NAME_CHARACTERS)]
ToolName = Annotated[Name, Field(min_length=1)]
Count = Annotated[int, Field(ge=0, le=INT32_MAX)]
Whole = Annotated[int, BeforeValidator(_whole)]
Amount = Annotated[Whole, within(0, INT32_MAX)]
# -1 is llama-server's "no limit", and -2 its "until the context is full".
CountOrAll = Annotated[Whole, AfterValidator(lambda count: min(max(count, -1), INT32_MAX))]
TopLogprobs = Annotated[Amount, AfterValidator(_few_alternatives)]
Schema = Annotated[
    jsontext.Json,
    BeforeValidator(lambda schema: {} if schema is True else schema),
    AfterValidator(_within_schema_limit),
]
Role = Annotated[
    Literal["system", "developer", "user", "assistant", "tool"],
    BeforeValidator(
        lambda role: ROLES.get(role.lower(), role.lower()) if isinstance(role, str) else role
    ),
]
StopStrings = Annotated[list[Name], Field(max_length=limits.STOP_STRINGS, fail_fast=True)]
