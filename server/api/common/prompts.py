"""A raw prompt, in each of the forms that llama-server takes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt

from keepwarm.engine import Engine, Media, Request
from keepwarm.server.api.common.wire import INT32_MAX, Many, Wire
from keepwarm.server.http.errors import invalid

TokenId = Annotated[StrictInt, Field(ge=0, le=INT32_MAX)]
Mixed = Annotated[list[TokenId | str], Field(fail_fast=True)]


MARKER = "<__media__>"


class WithFiles(Wire):
    prompt_string: str
    multimodal_data: Many[str]

    def over(self, request: Request) -> Request:
        texts, files = self.prompt_string.split(MARKER), self.multimodal_data
        if len(texts) != len(files) + 1:
            raise invalid("prompt", f"should have one {MARKER} for each of its {len(files)} files")
        media = list(map(Media, files, accumulate(map(len, texts))))
        return replace(request, prompt="".join(texts), media=media)


def _as_text(prompt: Any) -> Any:
    match prompt:
        case {"prompt_string": text} if not prompt.get("multimodal_data"):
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


Prompt = Annotated[str | Mixed | WithFiles, BeforeValidator(_as_text)]
Prompts = Annotated[Many[Prompt], Field(min_length=1), BeforeValidator(_as_several)]


def text_of(engine: Engine, model: str | None, ids: Sequence[int]) -> str:
    return b"".join(engine.tokenize(ids, model).pieces).decode(errors="replace")


def with_prompt(engine: Engine, request: Request, prompt: Prompt) -> Request:
    if isinstance(prompt, WithFiles):
        return prompt.over(request)
    return replace(request, prompt=text_or_ids(engine, request.model, prompt))


def text_or_ids(engine: Engine, model: str | None, prompt: Prompt) -> str | list[int]:
    """Asks the model's process where text and ids are mixed."""
    if isinstance(prompt, WithFiles):
        raise invalid("input", "should be text, as files cannot be embedded")
    if isinstance(prompt, str):
        return prompt
    ids: list[int] = []
    for index, part in enumerate(prompt):
        if isinstance(part, int):
            ids.append(part)
        else:
            ids += engine.tokenize(part, model, add_special=not index).ids
    return ids
