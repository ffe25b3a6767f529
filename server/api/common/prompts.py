"""A raw prompt, in each of the forms that llama-server takes."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt

from keepwarm.engine import Engine
from keepwarm.server.api.common.wire import INT32_MAX, Many

TokenId = Annotated[StrictInt, Field(ge=0, le=INT32_MAX)]
Mixed = Annotated[list[TokenId | str], Field(fail_fast=True)]


def _as_text(prompt: Any) -> Any:
    match prompt:
        case {"multimodal_data": media} if media:
            raise ValueError("a raw prompt cannot hold images or audio. Send them in a chat")
        case {"prompt_string": text}:
            return text
        case {"content": [*parts]}:
            if not all(
                isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts
            ):
                raise ValueError("every part should be text")
            return "".join(part["text"] for part in parts)
    return prompt


def _as_several(given: Any) -> Any:
    """A list with a token id in it is one prompt."""
    is_one = not isinstance(given, list) or any(isinstance(item, int) for item in given)
    return [given] if is_one else given


Prompt = Annotated[str | Mixed, BeforeValidator(_as_text)]
Prompts = Annotated[Many[Prompt], Field(min_length=1), BeforeValidator(_as_several)]


def text_of(engine: Engine, model: str | None, ids: Sequence[int]) -> str:
    return b"".join(engine.tokenize(ids, model).pieces).decode(errors="replace")


def text_or_ids(
    engine: Engine, model: str | None, prompt: str | Sequence[int | str]
) -> str | list[int]:
    """Asks the model's process where text and ids are mixed."""
    if isinstance(prompt, str):
        return prompt
    ids: list[int] = []
    for index, part in enumerate(prompt):
        if isinstance(part, int):
            ids.append(part)
        else:
            ids += engine.tokenize(part, model, add_special=not index).ids
    return ids
