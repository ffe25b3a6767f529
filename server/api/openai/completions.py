"""OpenAI's text completions: a raw prompt, with `suffix` to fill in the middle."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from fastapi import APIRouter, Response
from fastapi import Request as HttpRequest

from keepwarm.engine import ContentDelta, Delta, Engine, Logprob, Message, Request
from keepwarm.server.api.common.generation import Generation
from keepwarm.server.api.common.naming import served_model
from keepwarm.server.api.common.options import limit
from keepwarm.server.api.common.prompts import Prompts, text_of, with_prompt
from keepwarm.server.api.common.report import token_logprob
from keepwarm.server.api.common.routing import JsonRoute, engine_of
from keepwarm.server.api.common.waiting import generates, in_own_thread
from keepwarm.server.api.common.wire import Ignored, TopLogprobs
from keepwarm.server.api.openai.choices import ChoiceOptions, Choices
from keepwarm.server.http import limits
from keepwarm.server.http.errors import invalid
from keepwarm.server.http.jsontext import Json

DEFAULT_MAX_TOKENS = 16  # OpenAI's: a base model may never stop by itself

router = APIRouter(route_class=JsonRoute)


class CompletionBody(ChoiceOptions):
    ignored: ClassVar[Ignored] = {**ChoiceOptions.ignored, "best_of": (1,)}

    prompt: Prompts
    suffix: str = ""
    echo: bool = False
    logprobs: TopLogprobs | None = None

    def to_requests(self, engine: Engine) -> list[Request]:
        if len(self.prompt) * self.n > limits.CHOICES:
            raise invalid("prompt", f"the prompts times `n` should be 1 to {limits.CHOICES}")
        logprobs = self.alternatives(self.logprobs is not None, self.logprobs or 0)
        request = replace(
            self.base_request(),
            model=served_model(engine, self.model),
            suffix=self.suffix or None,
            max_tokens=limit(self.max_tokens),
            default_max_tokens=DEFAULT_MAX_TOKENS if self.max_tokens is None else None,
            logprobs=logprobs,
            prompt_logprobs=self.echo and logprobs is not None,
            json_schema=self.output_schema(),
        )
        prompted = [with_prompt(engine, request, prompt) for prompt in self.prompt]
        return [one for each in prompted for one in self.each_choice(each)]

    def echoed(self, engine: Engine, request: Request) -> str:
        if not self.echo or isinstance(request.prompt, str | None):
            return self.echo * str(request.prompt)
        return text_of(engine, request.model, request.prompt)


class TextChoices(Choices):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, body: CompletionBody, generation: Generation, echoed: Sequence[str]) -> None:
        super().__init__(body, generation)
        self._echoed = echoed
        self._unpredicted = set(range(len(echoed)) if body.echo else ())  # a prompt's first token
        self._characters: Counter[int] = Counter()

    def whole(self, index: int, message: Message) -> Json:
        return {"text": self._echoed[index] + message.content}

    def opening(self, index: int) -> Json:
        return {"text": self._echoed[index]}

    def piece(self, index: int, delta: Delta | None) -> Json:
        return {"text": delta.text if isinstance(delta, ContentDelta) else ""}

    def logprobs(self, index: int, tokens: Sequence[Logprob]) -> Json:
        offsets = []
        for token in tokens:
            offsets.append(self._characters[index])
            # A token may hold part of a character, so count the bytes that begin one.
            self._characters[index] += sum(byte & 0xC0 != 0x80 for byte in token.piece)
        entries = [token_logprob(token) for token in tokens]
        found: Json = {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [
                {other["token"]: other["logprob"] for other in entry["top_logprobs"]}
                for entry in entries
            ],
            "text_offset": offsets,
        }
        if index in self._unpredicted:
            self._unpredicted.remove(index)
            found["token_logprobs"][0] = found["top_logprobs"][0] = None
        return found


@router.post("/v1/completions")
@generates
async def create_completion(body: CompletionBody, http: HttpRequest) -> Response:
    engine = engine_of(http)
    requests = await in_own_thread(http, lambda: body.to_requests(engine))
    echoed = await in_own_thread(http, lambda: [body.echoed(engine, each) for each in requests])
    return await TextChoices(body, await Generation.start(http, requests), echoed).respond()
