"""OpenAI's embeddings."""

import base64
import struct
from collections.abc import Sequence
from typing import Literal

from fastapi import APIRouter, Request, Response

from keepwarm.server.api.common.embedding import EmbeddingOptions, listing
from keepwarm.server.api.common.routing import JsonRoute
from keepwarm.server.api.common.waiting import waits_for_model
from keepwarm.server.http.errors import invalid

router = APIRouter(route_class=JsonRoute)


class EmbeddingBody(EmbeddingOptions):
    encoding_format: Literal["float", "base64"] = "float"


@router.post("/v1/embeddings")
@waits_for_model
def create_embeddings(body: EmbeddingBody, http: Request) -> Response:
    # Through OpenAI's own library, ids come from OpenAI's tokenizer, and would embed nonsense.
    if "x-stainless-lang" in http.headers and not all(isinstance(text, str) for text in body.input):
        problem = "token ids may come from another model's tokenizer, so send text."
        raise invalid("input", f"{problem} In LangChain, pass check_embedding_ctx_length=False.")
    found = body.embed(http)
    encode = _base64 if body.encoding_format == "base64" else list
    data = [
        {"object": "embedding", "index": index, "embedding": encode(vector)}
        for index, vector in enumerate(found.vectors)
    ]
    return listing(found, data=data)


def _base64(vector: Sequence[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
