"""OpenAI's Responses API."""

from collections.abc import AsyncIterator, Callable
from functools import partial

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from keepwarm.engine import ContextLengthError, StateError
from keepwarm.engine import Request as Asked
from keepwarm.server.api.common.frames import event_stream, whole
from keepwarm.server.api.common.generation import Generation
from keepwarm.server.api.common.naming import as_served
from keepwarm.server.api.common.routing import JsonRoute, engine_of
from keepwarm.server.api.common.waiting import kept_alive, waits_for_model
from keepwarm.server.api.openai.responses.body import ResponsesBody
from keepwarm.server.api.openai.responses.reply import ResponseReply
from keepwarm.server.api.openai.responses.store import ResponseStore
from keepwarm.server.http.errors import from_engine
from keepwarm.server.http.jsontext import Json
from keepwarm.server.http.log import note

router = APIRouter(route_class=JsonRoute)


@router.post("/v1/responses")
@router.post("/responses")
async def create_response(body: ResponsesBody, http: Request) -> Response:
    store = ResponseStore(engine_of(http))
    items = await run_in_threadpool(store.conversation, body.previous_response_id, body.items())
    toolbox = body.toolbox(items)
    reply = ResponseReply(body, toolbox)
    keep = partial(store.put, items, reply.response)
    responding = _respond(http, body, keep, reply, body.to_request(items, toolbox))
    return await kept_alive(http, responding, body.stream, reply.failed)


async def _respond(
    http: Request, body: ResponsesBody, keep: Callable[[], None], reply: ResponseReply, asked: Asked
) -> Response:
    try:
        generation = await Generation.start(http, [asked])
    except ContextLengthError as refusal:
        if not (body.stream and _is_codex(http)):
            raise
        error = from_engine(refusal)
        note(http, error.for_log())
        return event_stream(reply.refusal(error))

    async def events() -> AsyncIterator[Json]:
        async for event in reply.events(generation):
            yield event
        if body.store:  # before the last event, upon which a client may ask for it
            try:
                await run_in_threadpool(keep)
            except StateError as failure:
                reply.response["store"] = False
                note(http, f"not stored: {failure.message}")
        yield reply.ended()

    if body.stream:
        return generation.stream(events(), reply.failed)
    return await whole(events(), reply.response)


@router.post("/v1/responses/input_tokens")
@waits_for_model
def count_input_tokens(body: ResponsesBody, http: Request) -> Json:
    engine = engine_of(http)
    items = ResponseStore(engine).conversation(body.previous_response_id, body.items())
    tokens = engine.count_tokens(as_served(http, body.to_request(items, body.toolbox(items))))
    return {"object": "response.input_tokens", "input_tokens": tokens}


@router.get("/v1/responses/{response_id}")
def get_response(response_id: str, http: Request) -> Json:
    return ResponseStore(engine_of(http)).response(response_id)


@router.delete("/v1/responses/{response_id}")
def delete_response(response_id: str, http: Request) -> Json:
    ResponseStore(engine_of(http)).delete(response_id)
    return {"id": response_id, "object": "response", "deleted": True}


def _is_codex(http: Request) -> bool:
    """Codex recognises an overlong prompt only in a `response.failed` event, not in a 400."""
    return http.headers.get("originator", "").lower().startswith("codex")
