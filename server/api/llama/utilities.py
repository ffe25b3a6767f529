"""llama-server's routes that generate nothing: tokens, embeddings, and what the server is."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, Field

from keepwarm.server.api.common.embedding import EmbeddingOptions
from keepwarm.server.api.common.naming import served_model, served_status
from keepwarm.server.api.common.prompts import MARKER, Prompts, TokenId, text_of
from keepwarm.server.api.common.routing import JsonRoute, engine_of
from keepwarm.server.api.common.waiting import waits_for_model
from keepwarm.server.api.common.wire import Name, Wire
from keepwarm.server.http import warnings
from keepwarm.server.http.jsontext import Json, NumbersResponse

router = APIRouter(route_class=JsonRoute)


class TokenizeBody(Wire):
    model: Name = ""
    content: str = Field("", validation_alias=AliasChoices("content", "prompt"))
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


class DetokenizeBody(Wire):
    model: Name = ""
    tokens: Annotated[list[TokenId], Field(fail_fast=True)] = Field(default_factory=list)


class NativeEmbeddingBody(EmbeddingOptions):
    input: Prompts = Field(validation_alias=AliasChoices("input", "content"))


@router.post("/tokenize")
@waits_for_model
def tokenize(body: TokenizeBody, http: Request) -> Json:
    engine, options = engine_of(http), body.to_json({"add_special", "parse_special"})
    found = engine.tokenize(body.content, served_model(engine, body.model), **options)
    described = list(map(_described, found.ids, found.pieces))
    return {"tokens": described if body.with_pieces else found.ids, **warnings.field()}


@router.post("/detokenize")
@waits_for_model
def detokenize(body: DetokenizeBody, http: Request) -> Json:
    engine = engine_of(http)
    text = text_of(engine, served_model(engine, body.model), body.tokens)
    return {"content": text, **warnings.field()}


@router.post("/embedding")
@router.post("/embeddings")
@waits_for_model
def embed(body: NativeEmbeddingBody, http: Request) -> Response:
    vectors = enumerate(body.embed(http).vectors)
    return NumbersResponse([{"index": i, "embedding": [v], **warnings.field()} for i, v in vectors])


@router.get("/props")
def props(http: Request, model: str = "") -> Json:
    status = served_status(engine_of(http), model)
    return {
        "default_generation_settings": {"n_ctx": status.context, "params": {}},
        "total_slots": status.parallel,
        "model_alias": status.info.id,
        "model_path": status.info.files[0].name,
        "chat_template": engine_of(http).chat_template(status.info.id),
        "chat_template_caps": {"supports_tools": True, "supports_tool_calls": True},
        "modalities": {
            "vision": "image" in status.modalities,
            "audio": "audio" in status.modalities,
        },
        "media_marker": MARKER,
        "build_info": "keepwarm",
        "is_sleeping": False,
    }


@router.get("/slots")
def slots(http: Request, model: str = "") -> list[Json]:
    """Requests have no fixed slots here, so this tells only how many are busy."""
    status = served_status(engine_of(http), model)
    return [
        {"id": number, "n_ctx": status.context, "is_processing": number < status.requests}
        for number in range(status.parallel)
    ]


def _described(token: int, piece: bytes) -> Json:
    try:
        return {"id": token, "piece": piece.decode()}
    except UnicodeDecodeError:
        return {"id": token, "piece": list(piece)}
