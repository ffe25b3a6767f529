"""llama-server's /completion and /infill."""

import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict, replace
from typing import Any, ClassVar

from fastapi import APIRouter, Response
from fastapi import Request as HttpRequest
from pydantic import Field

from keepwarm.engine import ContentDelta, Engine, Finished, Logprob, Request
from keepwarm.server.api.common.frames import Frame
from keepwarm.server.api.common.generation import Generation, Silence
from keepwarm.server.api.common.naming import served_model
from keepwarm.server.api.common.options import Options, limit
from keepwarm.server.api.common.prompts import Prompts, with_prompt
from keepwarm.server.api.common.report import report, token_logprob
from keepwarm.server.api.common.routing import JsonRoute, engine_of
from keepwarm.server.api.common.waiting import generates, in_own_thread
from keepwarm.server.api.common.wire import CountOrAll, Ignored, Many, Name, Schema, Wire, also
from keepwarm.server.http import limits
from keepwarm.server.http.errors import invalid
from keepwarm.server.http.jsontext import Json, JsonResponse

router = APIRouter(route_class=JsonRoute)


class NativeOptions(Options):
    ignored: ClassVar[Ignored] = {
        **Options.ignored,
        "n": (1,),
        "n_cmpl": (1,),
        "return_progress": (False,),
    }

    n_predict: CountOrAll | None = also("n_predict", "max_tokens")
    json_schema: Schema | None = None
    return_tokens: bool = False
    response_fields: Many[Name] = Field(default_factory=list)

    def native_request(self, engine: Engine) -> Request:
        return replace(
            self.base_request(),
            model=served_model(engine, self.model),
            max_tokens=limit(self.n_predict),
            logprobs=self.alternatives(self.return_tokens),
            json_schema=self.json_schema or self.guided_schema(),  # SillyTavern sends {} for none
        )


class CompletionBody(NativeOptions):
    prompt: Prompts

    def to_requests(self, engine: Engine) -> list[Request]:
        if len(self.prompt) > limits.CHOICES:
            raise invalid("prompt", f"should be at most {limits.CHOICES} prompts")
        request = self.native_request(engine)
        return [with_prompt(engine, request, prompt) for prompt in self.prompt]


class Snippet(Wire):
    filename: str = ""
    text: str


class InfillBody(NativeOptions):
    input_prefix: str = ""
    input_suffix: str = ""
    input_extra: Many[Snippet] = Field(default_factory=list)
    prompt: str = ""  # the start of the line being written

    def to_requests(self, engine: Engine) -> list[Request]:
        request = replace(
            self.native_request(engine),
            prompt=self.input_prefix + self.prompt,
            suffix=self.input_suffix,
            snippets=[(snippet.filename, snippet.text) for snippet in self.input_extra],
        )
        return [request]


class Completion:
    def __init__(
        self, options: NativeOptions, requests: Sequence[Request], generation: Generation
    ) -> None:
        self._options, self._requests, self._generation = options, requests, generation

    async def respond(self) -> Response:
        if self._options.stream:
            return self._generation.stream(self._chunks())
        results = [
            self._last(index, reply.finished, reply.message.content, reply.logprobs)
            for index, reply in enumerate(await self._generation.replies())
        ]
        return JsonResponse(results if results[1:] else results[0])

    async def _chunks(self) -> AsyncIterator[Frame]:
        tokens: list[list[Logprob]] = [[] for _ in self._requests]
        async for index, event in self._generation.events():
            match event:
                case Logprob():
                    if tokens[index]:  # clients expect each token's in a chunk of its own
                        yield self._chunk(index, "", tokens[index])
                    tokens[index] = [event]
                case ContentDelta(text):
                    yield self._chunk(index, text, tokens[index])
                    tokens[index] = []
                case Silence():
                    yield self._chunk(index, "", [])
                case Finished():
                    yield self._last(index, event, "", tokens[index])

    def _chunk(self, index: int, content: str, tokens: Sequence[Logprob]) -> Json:
        chunk = {
            "index": index,
            "content": content,
            "tokens": [t.token for t in tokens],
            "stop": False,
        }
        if self._options.n_probs and tokens:
            found = [token_logprob(token, ids=True) for token in tokens]
            as_plain = self._options.post_sampling_probs
            chunk["completion_probabilities"] = list(map(with_probs, found)) if as_plain else found
        return chunk

    def _last(self, index: int, end: Finished, content: str, tokens: Sequence[Logprob]) -> Json:
        request, started = self._requests[index], self._generation.started[index]
        counts = end.statistics
        settings = _given(asdict(request.sampling)) | {
            "n_predict": -1 if request.max_tokens is None else request.max_tokens,
            "stop": request.stop,
            "ignore_eos": request.ignore_eos,
            "logit_bias": [{"token": token, "bias": bias} for token, bias in request.logit_bias],
        }
        last = self._chunk(index, content, tokens) | report(started, end)
        last |= {
            "stop": True,
            "model": started.model,
            "prompt": request.prompt,
            "stop_type": "limit" if end.reason == "length" else "word" if end.stop else "eos",
            "stopping_word": end.stop or "",
            "has_new_line": "\n" in content,
            "truncated": False,
            "tokens_predicted": counts.completion_tokens,
            "tokens_evaluated": counts.prompt_tokens,
            "tokens_cached": counts.prompt_tokens + counts.decode_steps,
            "generation_settings": settings,
        }
        wanted = self._options.response_fields
        return _given({path: at(last, path) for path in wanted}) if wanted else last


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def with_probs(token: Json) -> Json:
    token["prob"] = math.exp(token.pop("logprob"))
    if "top_logprobs" in token:
        token["top_probs"] = list(map(with_probs, token.pop("top_logprobs")))
    return token


def at(value: Any, path: str) -> Any:
    for key in path.split("/"):
        value = value.get(key) if isinstance(value, dict) else None
    return value


@generates
async def complete(body: CompletionBody | InfillBody, http: HttpRequest) -> Response:
    requests = await in_own_thread(http, lambda: body.to_requests(engine_of(http)))
    return await Completion(body, requests, await Generation.start(http, requests)).respond()


@router.post("/completion")
@router.post("/completions")
async def create_completion(body: CompletionBody, http: HttpRequest) -> Response:
    return await complete(body, http)


@router.post("/infill")
async def create_infill(body: InfillBody, http: HttpRequest) -> Response:
    return await complete(body, http)
