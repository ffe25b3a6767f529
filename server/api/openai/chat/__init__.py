"""OpenAI's chat completions."""

from fastapi import APIRouter, Request, Response

from keepwarm.server.api.common.generation import Generation
from keepwarm.server.api.common.routing import JsonRoute
from keepwarm.server.api.openai.chat.body import ChatBody
from keepwarm.server.api.openai.chat.reply import ChatChoices

router = APIRouter(route_class=JsonRoute)


@router.post("/v1/chat/completions")
async def create_chat_completion(body: ChatBody, http: Request) -> Response:
    generation = await Generation.start(http, body.to_requests())
    return await ChatChoices(body, generation).respond()
