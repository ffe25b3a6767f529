"""Reranking, in the shapes of Jina, Cohere and Text Embeddings Inference (TEI)."""

import secrets
from typing import Annotated, Any, ClassVar

from fastapi import APIRouter, Request, Response
from pydantic import BeforeValidator, Field

from keepwarm.server.api.common.embedding import account, listing
from keepwarm.server.api.common.naming import served_model
from keepwarm.server.api.common.routing import JsonRoute, engine_of
from keepwarm.server.api.common.waiting import waits_for_model
from keepwarm.server.api.common.wire import Count, Ignored, Name, Wire, also
from keepwarm.server.http import jsontext, limits, warnings
from keepwarm.server.http.errors import invalid
from keepwarm.server.http.jsontext import Json, JsonResponse

router = APIRouter(route_class=JsonRoute)


def _as_text(document: Any) -> Any:
    """Cohere's may be an object with any fields."""
    if isinstance(document, dict):
        if "image" in document:
            warnings.left_out("document field", ["image"])
            return document.get("text", "")
        return document["text"] if "text" in document else jsontext.dump(document)
    return document


Text = Annotated[str, BeforeValidator(_as_text)]
Documents = Annotated[list[Text], Field(max_length=limits.EMBEDDING_INPUTS, fail_fast=True)]


class RerankBody(Wire):
    ignored: ClassVar[Ignored] = {
        "max_chunks_per_doc": (),
        "max_tokens_per_doc": (),
        "rank_fields": (["text"],),
    }

    model: Name = ""
    query: Text
    documents: Documents | None = None
    texts: Documents | None = None  # TEI's name, which also asks for its reply
    top_n: Count | None = also("top_n", "top_k")
    return_documents: bool | None = also("return_documents", "return_text")
    raw_scores: bool = False
    truncate: bool | None = also("truncate", "truncation")


@router.post("/v1/rerank")
@router.post("/v2/rerank")
@router.post("/v1/reranking")
@router.post("/rerank")
@router.post("/reranking")
@waits_for_model
def rerank(body: RerankBody, http: Request) -> Response:
    if (documents := body.texts if body.documents is None else body.documents) is None:
        raise invalid("documents", "is missing. Give a list of texts.")
    engine = engine_of(http)
    model, truncate = served_model(engine, body.model, "reranker"), body.truncate is not False
    found = engine.rerank(body.query, documents, model, truncate=truncate, raw=body.raw_scores)
    account(http, found, f"{len(documents)} pairs")
    ranked = sorted(enumerate(found.scores), key=lambda each: -each[1])[: body.top_n or None]

    def text(index: int) -> Json:
        return {"text": documents[index]} if body.return_documents else {}

    if body.documents is None:
        return JsonResponse(
            [{"index": i, "score": score, **text(i), **warnings.field()} for i, score in ranked]
        )
    results = [
        {"index": i, "relevance_score": score, **({"document": text(i)} if text(i) else {})}
        for i, score in ranked
    ]
    return listing(found, id=f"rerank-{secrets.token_hex(12)}", results=results)
