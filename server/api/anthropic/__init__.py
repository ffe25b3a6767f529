"""Anthropic's Messages API."""

from fastapi import APIRouter, Request, Response

from keepwarm.server.api.anthropic.body import MessagesBody
from keepwarm.server.api.anthropic.reply import MessageReply
from keepwarm.server.api.common.frames import whole
from keepwarm.server.api.common.generation import Generation
from keepwarm.server.api.common.naming import as_served
from keepwarm.server.api.common.routing import JsonRoute, engine_of
from keepwarm.server.api.common.waiting import generates, waits_for_model
from keepwarm.server.http.jsontext import Json

router = APIRouter(prefix="/v1/messages", route_class=JsonRoute)


@router.post("")
@generates
async def create_message(body: MessagesBody, http: Request) -> Response:
    generation = await Generation.start(http, [body.to_request()])
    reply = MessageReply(generation)
    if body.stream:
        return generation.stream(reply.events())
    return await whole(reply.events(), reply.message)


@router.post("/count_tokens")
@waits_for_model
def count_tokens(body: MessagesBody, http: Request) -> Json:
    return {"input_tokens": engine_of(http).count_tokens(as_served(http, body.to_request()))}
