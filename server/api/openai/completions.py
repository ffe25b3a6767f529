"""OpenAI's text completions: a raw prompt, with `suffix` to fill in the middle."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar

from fastapi import APIRouter, Response
from fastapi import Request as HttpRequest
from pydantic import Field

from keepwarm.engine import ContentDelta, Delta, Logprob, Message, Request
from keepwarm.server.api.common.generation import Generation
from keepwarm.server.api.common.options import limit
from keepwarm.server.api.common.report import token_logprob
from keepwarm.server.api.common.routing import JsonRoute
from keepwarm.server.api.common.wire import Count, Many, TopLogprobs
from keepwarm.server.api.openai.choices import ChoiceOptions, Choices
from keepwarm.server.http import limits
from keepwarm.server.http.errors import invalid
from keepwarm.server.http.jsontext import Json

DEFAULT_MAX_TOKENS = 16  # OpenAI's: a base model may never stop by itself

Tokens = Annotated[list[Count], Field(fail_fast=True)]

router = APIRouter(route_class=JsonRoute)


class CompletionBody(ChoiceOptions):
    unsupported: ClassVar[Mapping[str, Sequence[object]]] = {
        **ChoiceOptions.unsupported,
        "best_of": (1,),
    }

    prompt: str | Many[str] | Tokens | Many[Tokens]
    suffix: str = ""
    echo: bool = False
    logprobs: TopLogprobs | None = None

    def to_requests(self) -> list[Request]:
        prompts = self._prompts()
        if not 0 < len(prompts) * self.n <= limits.CHOICES:
            raise invalid("prompt", f"the prompts times `n` should be 1 to {limits.CHOICES}")
        if self.echo and not (self.logprobs is None and isinstance(prompts[0], str)):
            raise invalid("echo", "only a text prompt can be echoed, and without `logprobs`")
        request = replace(
            self.base_request(),
            suffix=self.suffix or None,
            max_tokens=DEFAULT_MAX_TOKENS if self.max_tokens is None else limit(self.max_tokens),
            logprobs=self.logprobs,
            json_schema=self.output_schema(),
        )
        return [one for p in prompts for one in self.each_choice(replace(request, prompt=p))]

    def echoed(self, choice: int) -> str:
        return str(self._prompts()[choice // self.n]) if self.echo else ""

    def _prompts(self) -> Sequence[str | Sequence[int]]:
        if isinstance(self.prompt, str):
            return [self.prompt]
        tokens = [item for item in self.prompt if isinstance(item, int)]
        return [tokens] if tokens else [item for item in self.prompt if not isinstance(item, int)]


class TextChoices(Choices):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, body: CompletionBody, generation: Generation) -> None:
        super().__init__(body, generation)
        self._echoed = body.echoed
        self._characters: Counter[int] = Counter()

    def whole(self, index: int, message: Message) -> Json:
        return {"text": self._echoed(index) + message.content}

    def opening(self, index: int) -> Json:
        return {"text": self._echoed(index)}

    def piece(self, index: int, delta: Delta | None) -> Json:
        return {"text": delta.text if isinstance(delta, ContentDelta) else ""}

    def logprobs(self, index: int, tokens: Sequence[Logprob]) -> Json:
        offsets = []
        for token in tokens:
            offsets.append(self._characters[index])
            # A token may hold part of a character, so count the bytes that begin one.
            self._characters[index] += sum(byte & 0xC0 != 0x80 for byte in token.piece)
        entries = [token_logprob(token) for token in tokens]
        return {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [
                {other["token"]: other["logprob"] for other in entry["top_logprobs"]}
                for entry in entries
            ],
            "text_offset": offsets,
        }


@router.post("/v1/completions")
async def create_completion(body: CompletionBody, http: HttpRequest) -> Response:
    generation = await Generation.start(http, body.to_requests())
    return await TextChoices(body, generation).respond()
