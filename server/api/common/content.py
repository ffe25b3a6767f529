"""What a message holds: text and files, in the parts that each API has for them."""

import re
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field

from keepwarm.engine import Media, Message
from keepwarm.engine.types.request import MediaKind, placeholder
from keepwarm.server.api.common.wire import Many, Name, Wire
from keepwarm.server.http import jsontext, warnings

TEXTS = ("text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal")
# By a word in a part's type.
KINDS: dict[str, MediaKind] = {
    "image": "image",
    "audio": "audio",
    "file": "file",
    "document": "file",
}
# Where a part has its file, or an object that has it.
HOLDERS = ("image_url", "input_audio", "audio_url", "source", "file", "image", "audio")
FILES = ("url", "data", "base64", "file_data", "file_url", *HOLDERS)
LISTS = ("images", "multimodal_data")
ABOUT = ("title", "source", "context")  # what Anthropic's API tells the model of a text
OUR_FIELDS = ("medium", "data", "filename")


class TextPart(Wire):
    type: Name = "text"
    text: str = Field(validation_alias=AliasChoices("text", "refusal"))


class Part(TextPart):
    """Stored responses keep these fields."""

    medium: MediaKind | None = None
    data: str | None = None
    filename: str | None = None


def file_in(part: Any) -> str:
    """Its base64, data: URL or address. Empty if it has only an id."""
    while isinstance(part, dict):
        part = next((part[name] for name in FILES if part.get(name)), None)
    return part if isinstance(part, str) else ""


def size_of_files(value: Any, name: str = "") -> int:
    """In a request's JSON."""
    if isinstance(value, dict):
        return sum(size_of_files(item, key) for key, item in value.items())
    if isinstance(value, list):
        return sum(size_of_files(item, name) for item in value)
    return len(value) if isinstance(value, str) and name in (*FILES, *LISTS) else 0


def name_in(part: Any) -> str | None:
    match part:
        case {"filename": str(name)} | {"file": {"filename": str(name)}} | {"title": str(name)}:
            return name
    return None


def media_part(medium: MediaKind, holder: Any) -> jsontext.Json:
    return {"type": "text", "text": "", "medium": medium, "data": file_in(holder)}


def as_part(part: Any) -> Any:
    """Whatever a message holds, the nearest thing. Refusing it would end its chat for good."""
    match part:
        case str(text):
            pass
        case (
            {"type": "document", "source": {"type": "text", "data": str() as body}}
            | {"type": "document", "source": {"type": "content", "content": str() | [*_] as body}}
            | {"type": "search_result", "content": [*_] as body}
        ):
            about = [line for name in ABOUT if isinstance(line := part.get(name), str)]
            blocks = [*about, body] if isinstance(body, str) else [*about, *body]
            text = joined([Part.model_validate(as_part(block)) for block in blocks])
        case (
            {"type": "tool_reference", "tool_name": str(name)}
            | {"type": "tool_reference", "name": str(name)}
            | {"tool": {"name": str(name)}}
        ):
            text = f"[tool {name}]"
        case {"type": str(kind)} if kind not in TEXTS:
            for word, medium in KINDS.items():
                if word in kind:
                    return media_part(medium, part) | {"filename": name_in(part)}
            if "video" in kind:
                text = not_shown("video")
            elif file_in(part).startswith("data:"):
                return media_part("file", part)
            else:
                text = ""
                warnings.left_out("content of type", [kind])
        case {"medium": "image" | "audio" | "file", "data": str()}:  # as a response was stored
            return part
        case dict():
            return {name: value for name, value in part.items() if name not in OUR_FIELDS}
        case _:
            return part
    return {"type": "text", "text": text}


def as_result(content: Any) -> Any:
    """A tool's result may be any JSON value."""
    kind = str(content.get("type")) if isinstance(content, dict) else ""
    if re.search("image|audio", kind) and file_in(content):
        return [content]
    is_value = isinstance(content, dict | int | float)
    return jsontext.dump(content) if is_value else content


Content = str | Many[Annotated[Part, BeforeValidator(as_part)]]
Result = Annotated[Content, BeforeValidator(as_result)]
Images = Many[Annotated[Part, BeforeValidator(lambda image: media_part("image", image))]]


def not_shown(medium: str) -> str:
    warnings.warn(f"The model cannot take any {medium} here, so it gets a placeholder for each.")
    return placeholder(medium)


def parts_of(content: Content) -> list[Part]:
    return [Part(text=content)] if isinstance(content, str) else content


def joined(content: Content) -> str:
    """For where there can only be text."""
    texts = (not_shown(part.medium) if part.medium else part.text for part in parts_of(content))
    return "\n".join(filter(None, texts))


def holding(message: Message, *contents: Content) -> Message:
    """As in llama-server, a line break goes between two texts, and none around a file."""
    texts: list[str] = []
    media, length, follows_text = [], 0, False
    for part in (part for content in contents for part in parts_of(content)):
        if part.medium:
            media.append(Media(part.data or "", length, part.medium, part.filename or ""))
            follows_text = False
        elif part.text:
            texts.append("\n" * follows_text + part.text)
            length, follows_text = length + len(texts[-1]), True
    return replace(message, content="".join(texts), media=tuple(media))
