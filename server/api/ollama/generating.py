"""Ollama's /api/chat and /api/generate."""

import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from datetime import UTC, datetime

from fastapi import APIRouter, Response
from fastapi import Request as HttpRequest
from starlette.concurrency import run_in_threadpool

from keepwarm.engine import (
    ContentDelta,
    Event,
    Finished,
    Logprob,
    Message,
    NotFoundError,
    ReasoningDelta,
    Reply,
    Request,
    gather,
)
from keepwarm.server.api.common.generation import Generation, Silence
from keepwarm.server.api.common.naming import served_status
from keepwarm.server.api.common.report import report, token_logprob
from keepwarm.server.api.common.routing import JsonRoute, engine_of
from keepwarm.server.api.common.tools import parse_arguments
from keepwarm.server.api.common.waiting import generates, in_own_thread
from keepwarm.server.api.ollama import context
from keepwarm.server.api.ollama.body import ChatBody, GenerateBody, Generating
from keepwarm.server.http import warnings
from keepwarm.server.http.jsontext import Json, JsonResponse
from keepwarm.server.http.log import ARRIVAL
from keepwarm.server.http.warnings import warn

router = APIRouter(prefix="/api", route_class=JsonRoute)

Shape = Callable[[Message], Json]  # how a route gives a reply, or a piece of one
NOTHING = Message("assistant")


def as_chat(message: Message) -> Json:
    fields: Json = {"role": "assistant", "content": message.content}
    if message.reasoning:
        fields["thinking"] = message.reasoning
    if message.tool_calls:
        fields["tool_calls"] = [
            {
                "id": c.id,
                "function": {"index": i, "name": c.name, "arguments": parse_arguments(c.arguments)},
            }
            for i, c in enumerate(message.tool_calls)
        ]
    return {"message": fields}


def as_text(message: Message) -> Json:
    return {"response": message.content} | (
        {"thinking": message.reasoning} if message.reasoning else {}
    )


class Exchange:
    def __init__(self, body: Generating, http: HttpRequest, shape: Shape) -> None:
        self._body, self._http, self._shape = body, http, shape
        self._engine = engine_of(http)

    async def respond(self, request: Request | None, *, with_context: bool = False) -> Response:
        self._model = await run_in_threadpool(self._choose_model, request)
        if request is None:
            return JsonResponse(await in_own_thread(self._http, self._load_or_unload))
        generation = await Generation.start(self._http, [replace(request, model=self._model)])
        self._loaded_at = time.perf_counter()
        self._context = request.messages if with_context else None
        if self._body.keep_alive is not None:
            await run_in_threadpool(self._body.keep, self._engine, self._model)
        if self._body.stream:
            return generation.stream(self._lines(generation))
        (reply,) = await generation.replies()
        return JsonResponse(self._line(reply.message, list(reply.logprobs)) | self._ending(reply))

    def _choose_model(self, request: Request | None) -> str:
        """No other model stands in for one that is named with a tag, loaded or unloaded."""
        name = self._body.model
        try:
            status = self._engine.model(name) if name else served_status(self._engine, name)
        except NotFoundError:
            if request is None or self._body.has_tag:
                raise
            status, name = served_status(self._engine, name), ""
        self._name = name or status.info.id  # a reply names its model as it was asked for
        if 0 < status.context < self._body.options.num_ctx:
            warn(f"num_ctx is left at {status.context}. Start keepwarm with a larger --context.")
        return status.info.id

    def _load_or_unload(self) -> Json:
        unloads = self._body.keep_alive == 0
        (self._engine.unload if unloads else self._engine.load)(self._model)
        self._body.keep(self._engine, self._model)
        reason = "unload" if unloads else "load"
        return self._line(NOTHING, []) | {"done": True, "done_reason": reason}

    async def _lines(self, generation: Generation) -> AsyncIterator[Json]:
        """Calls come whole, as in Ollama."""
        events: list[Event] = [*generation.started]
        tokens: list[Logprob] = []
        async for _, event in generation.events():
            match event:
                case Silence():
                    yield self._line(NOTHING, [])
                    continue
                case Logprob():
                    tokens.append(event)
                case ContentDelta(text):
                    yield self._line(Message("assistant", text), tokens)
                case ReasoningDelta(text):
                    yield self._line(Message("assistant", reasoning=text), tokens)
                case Finished():
                    reply = gather([*events, event])
                    if calls := reply.message.tool_calls:
                        yield self._line(Message("assistant", tool_calls=calls), tokens)
                    yield self._line(NOTHING, tokens) | self._ending(reply)
            events.append(event)

    def _line(self, message: Message, tokens: list[Logprob]) -> Json:
        """Takes the tokens out of their list."""
        line = {
            "model": self._name,
            "created_at": datetime.now(UTC).isoformat(),
            **self._shape(message),
        }
        if tokens:
            line["logprobs"] = [token_logprob(token) for token in tokens]
            tokens.clear()
        return line | {"done": False}

    def _ending(self, reply: Reply) -> Json:
        counts, arrival = reply.finished.statistics, self._http.scope[ARRIVAL]
        ending = {
            "done": True,
            "done_reason": "length" if reply.finished.reason == "length" else "stop",
            "total_duration": nanoseconds(time.perf_counter() - arrival),
            "load_duration": nanoseconds(self._loaded_at - arrival),
            "prompt_eval_count": counts.prompt_tokens,
            "prompt_eval_duration": nanoseconds(counts.prefill_seconds),
            "eval_count": counts.completion_tokens,
            "eval_duration": nanoseconds(counts.decode_seconds),
            **report(reply.started, reply.finished),
        }
        if self._context is not None:
            ending["context"] = context.pack([*self._context, reply.message])
            ending |= warnings.field()
        return ending


def nanoseconds(seconds: float) -> int:
    """Never 0, as clients divide by it."""
    return max(1, round(seconds * 1e9))


@router.post("/chat")
@generates
async def chat(body: ChatBody, http: HttpRequest) -> Response:
    return await Exchange(body, http, as_chat).respond(body.to_request())


@router.post("/generate")
@generates
async def generate(body: GenerateBody, http: HttpRequest) -> Response:
    request = body.to_request(context.unpack(body.context))
    return await Exchange(body, http, as_text).respond(request, with_context=body.is_chat)
