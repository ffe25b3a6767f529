"""The base of every request type, and the field types that they share."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from keepwarm.server.http import jsontext, limits, warnings
from keepwarm.server.http.errors import invalid

T = TypeVar("T")

INT32_MAX = 2**31 - 1
ROLES = {
    "function": "tool",
    "ipython": "tool",
    "model": "assistant",
    "ai": "assistant",
    "human": "user",
}
TEXTS = ("text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal")
MEDIA = ("image", "audio", "video", "file", "document")


class Wire(BaseModel):
    """Null means absent, and unknown fields are ignored."""

    model_config = ConfigDict(allow_inf_nan=False)

    # Fields that would change the reply and are not implemented, with the values that do nothing.
    ignored: ClassVar[Mapping[str, Sequence[object]]] = {}
    # Fields without which the request makes no sense, and what to send instead.
    refused: ClassVar[Mapping[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _screen(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        given = {name: value for name, value in data.items() if value is not None}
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


def also(*names: str) -> Any:
    """An optional field that goes by any of these names. The first one given counts."""
    return Field(None, validation_alias=AliasChoices(*names))


Many = Annotated[list[T], Field(max_length=limits.MESSAGES, fail_fast=True)]
Tools = Annotated[list[T], Field(max_length=limits.TOOLS, fail_fast=True)]
Name = Annotated[str, Field(max_length=limits.NAME_CHARACTERS)]
ToolName = Annotated[Name, Field(min_length=1)]
Count = Annotated[int, Field(ge=0, le=INT32_MAX)]
CountOrAll = Annotated[int, Field(ge=-1, le=INT32_MAX)]  # -1 is llama-server's "no limit"
TopLogprobs = Annotated[int, Field(ge=0), AfterValidator(_few_alternatives)]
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


def placeholder(medium: str) -> str:
    warnings.warn(f"The model cannot take any {medium}, so it gets a placeholder for each.")
    return f"[{medium} not shown]"


def as_text_part(part: Any) -> Any:
    """Whatever a message holds, the nearest text. Refusing it would end its chat for good."""
    match part:
        case str(text) | {"type": "document", "source": {"type": "text", "data": str(text)}}:
            pass
        case (
            {"type": "tool_reference", "tool_name": str(name)}
            | {"type": "tool_reference", "name": str(name)}
            | {"tool": {"name": str(name)}}
        ):
            text = f"[tool {name}]"
        case {"type": str(kind)} if kind not in TEXTS:
            if medium := next((medium for medium in MEDIA if medium in kind), None):
                text = placeholder(medium)
            else:
                text = ""
                warnings.left_out("content of type", [kind])
        case _:
            return part
    return {"type": "text", "text": text}


class TextPart(Wire):
    type: Name = "text"
    text: str = Field(validation_alias=AliasChoices("text", "refusal"))


def as_result(content: Any) -> Any:
    """A tool's result may be any JSON value."""
    is_value = isinstance(content, dict | int | float)
    return jsontext.dump(content) if is_value else content


Text = str | Many[Annotated[TextPart, BeforeValidator(as_text_part)]]
Result = Annotated[Text, BeforeValidator(as_result)]


def joined(text: Text) -> str:
    return text if isinstance(text, str) else "\n".join(part.text for part in text if part.text)
