"""Ollama's /api/embed, and the older /api/embeddings."""

import time
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, Field, WrapValidator

from keepwarm.engine import Embeddings
from keepwarm.server.api.common.embedding import EmbeddingOptions
from keepwarm.server.api.common.prompts import Prompts
from keepwarm.server.api.common.routing import JsonRoute, engine_of
from keepwarm.server.api.common.waiting import waits_for_model
from keepwarm.server.api.ollama.body import ModelBody
from keepwarm.server.api.ollama.generating import nanoseconds
from keepwarm.server.http import warnings
from keepwarm.server.http.jsontext import NumbersResponse
from keepwarm.server.http.log import ARRIVAL

router = APIRouter(prefix="/api", route_class=JsonRoute)


class EmbedBody(EmbeddingOptions, ModelBody):
    input: Annotated[Prompts, WrapValidator(lambda given, check: check(given) if given else [])] = (
        Field(default_factory=list, validation_alias=AliasChoices("input", "prompt"))
    )
    truncate: bool | None = True

    def embed_and_keep(self, http: Request) -> Embeddings:
        if self.has_tag:
            engine_of(http).model(self.model)
        found = self.embed(http)
        self.keep(engine_of(http), found.model)
        return found


@router.post("/embed")
@waits_for_model
def embed(body: EmbedBody, http: Request) -> Response:
    found = body.embed_and_keep(http)
    reply = {
        "model": found.model,
        "embeddings": found.vectors,
        "total_duration": nanoseconds(time.perf_counter() - http.scope[ARRIVAL]),
        "prompt_eval_count": found.prompt_tokens,
    }
    return NumbersResponse(reply | warnings.field())


@router.post("/embeddings")
@waits_for_model
def embed_one(body: EmbedBody, http: Request) -> Response:
    vectors = body.embed_and_keep(http).vectors
    return NumbersResponse({"embedding": vectors[0] if vectors else [], **warnings.field()})
