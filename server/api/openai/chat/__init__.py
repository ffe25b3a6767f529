"""OpenAI's chat completions."""

import logging

from fastapi import APIRouter, Request, Response

from keepwarm.server.api.common.generation import Generation
from keepwarm.server.api.common.naming import as_served
from keepwarm.server.api.common.routing import JsonRoute, engine_of
from keepwarm.server.api.common.waiting import generates, in_own_thread, waits_for_model
from keepwarm.server.api.openai.chat.body import ChatBody
from keepwarm.server.api.openai.chat.reply import ChatChoices, FunctionChoices
from keepwarm.server.http import warnings
from keepwarm.server.http.jsontext import Json

logger = logging.getLogger(__name__)
router = APIRouter(route_class=JsonRoute)


@router.post("/v1/chat/completions")
@router.post("/chat/completions")
@generates
async def create_chat_completion(body: ChatBody, http: Request) -> Response:
    requests, verbose = body.to_requests(), {}
    if not body.stream and (body.verbose or logger.isEnabledFor(logging.DEBUG)):
        # First, because the reply changes what its chat has been told.
        prompt = await in_own_thread(
            http, lambda: engine_of(http).render(as_served(http, requests[0]))
        )
        verbose = {"__verbose": {"prompt": prompt}}
    generation = await Generation.start(http, requests)
    choices = (FunctionChoices if body.is_legacy else ChatChoices)(body, generation)
    return await choices.respond(verbose)


@router.post("/v1/chat/completions/input_tokens")
@router.post("/chat/completions/input_tokens")
@waits_for_model
def count_input_tokens(body: ChatBody, http: Request) -> Json:
    tokens = engine_of(http).count_tokens(as_served(http, body.to_requests()[0]))
    return {"object": "response.input_tokens", "input_tokens": tokens, **warnings.field()}


@router.post("/apply-template")
@waits_for_model
def apply_template(body: ChatBody, http: Request) -> Json:
    """llama-server's, which takes a chat's body."""
    prompt = engine_of(http).render(as_served(http, body.to_requests()[0]))
    return {"prompt": prompt, **warnings.field()}
