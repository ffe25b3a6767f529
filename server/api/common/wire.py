"""The base of every request type, and the field types that they share."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, model_validator

from keepwarm.server.http import jsontext, limits
from keepwarm.server.http.errors import invalid

T = TypeVar("T")

INT32_MAX = 2**31 - 1
MEDIA = ("image", "audio", "video", "file", "document")


class Wire(BaseModel):
    """Null means absent, and unknown fields are ignored."""

    model_config = ConfigDict(allow_inf_nan=False)

    # Fields that would change the reply and are not implemented, with the values that do nothing.
    unsupported: ClassVar[Mapping[str, Sequence[object]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _screen(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        given = {name: value for name, value in data.items() if value is not None}
        for name, harmless in cls.unsupported.items():
            if name in given and given[name] not in harmless:
                problem = "keepwarm does not implement this, and it would change the reply."
                raise invalid(name, f"{problem} Leave it out.")
        return given

    def to_json(self, only: set[str] | None = None) -> jsontext.Json:
        return self.model_dump(include=only, by_alias=True, exclude_none=True)


def _within_schema_limit(schema: jsontext.Json) -> jsontext.Json:
    if len(jsontext.dump(schema)) > limits.SCHEMA_CHARACTERS:
        raise ValueError(f"the schema is over the limit of {limits.SCHEMA_CHARACTERS} characters")
    return schema


def also(*names: str) -> Any:
    """An optional field that goes by any of these names. The first one given counts."""
    return Field(None, validation_alias=AliasChoices(*names))


Many = Annotated[list[T], Field(max_length=limits.MESSAGES, fail_fast=True)]
Tools = Annotated[list[T], Field(max_length=limits.TOOLS, fail_fast=True)]
Name = Annotated[str, Field(max_length=limits.NAME_CHARACTERS)]
ToolName = Annotated[Name, Field(min_length=1)]
Count = Annotated[int, Field(ge=0, le=INT32_MAX)]
CountOrAll = Annotated[int, Field(ge=-1, le=INT32_MAX)]  # -1 is llama-server's "no limit"
TopLogprobs = Annotated[int, Field(ge=0, le=limits.TOP_LOGPROBS)]
Schema = Annotated[jsontext.Json, AfterValidator(_within_schema_limit)]
StopStrings = Annotated[list[Name], Field(max_length=limits.STOP_STRINGS, fail_fast=True)]


def refuse_media(part: Any) -> Any:
    kind = part.get("type") if isinstance(part, dict) else None
    if isinstance(kind, str) and any(medium in kind for medium in MEDIA):
        raise ValueError("images, audio and files are not supported. Send text only.")
    return part


class TextPart(Wire):
    type: Literal["text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal"]
    text: str = Field(validation_alias=AliasChoices("text", "refusal"))

    _text_only = model_validator(mode="before")(refuse_media)


Text = str | Many[TextPart]


def joined(text: Text) -> str:
    return text if isinstance(text, str) else "\n".join(part.text for part in text)
