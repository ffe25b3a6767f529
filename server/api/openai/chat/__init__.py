"""OpenAI's chat completions."""

from fastapi import APIRouter, Request, Response

from keepwarm.server.api.common.generation import Generation
from keepwarm.server.api.common.naming import for_served_model
from keepwarm.server.api.common.routing import JsonRoute, engine_of
from keepwarm.server.api.openai.chat.body import ChatBody
from keepwarm.server.api.openai.chat.reply import ChatChoices, FunctionChoices
from keepwarm.server.http import warnings
from keepwarm.server.http.jsontext import Json

router = APIRouter(route_class=JsonRoute)


@router.post("/v1/chat/completions")
@router.post("/chat/completions")
async def create_chat_completion(body: ChatBody, http: Request) -> Response:
    generation = await Generation.start(http, body.to_requests())
    return await (FunctionChoices if body.is_legacy else ChatChoices)(body, generation).respond()


@router.post("/v1/chat/completions/input_tokens")
@router.post("/chat/completions/input_tokens")
def count_input_tokens(body: ChatBody, http: Request) -> Json:
    engine = engine_of(http)
    tokens = engine.count_tokens(for_served_model(engine, body.to_requests()[0]))
    return {"object": "response.input_tokens", "input_tokens": tokens, **warnings.field()}


@router.post("/apply-template")
def apply_template(body: ChatBody, http: Request) -> Json:
    """llama-server's, which takes a chat's body."""
    engine = engine_of(http)
    prompt = engine.render(for_served_model(engine, body.to_requests()[0]))
    return {"prompt": prompt, **warnings.field()}
