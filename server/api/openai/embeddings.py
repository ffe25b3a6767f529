"""OpenAI's embeddings."""

import base64
import math
import struct
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field, field_validator

from keepwarm.server.api.common.routing import JsonRoute, engine_of, meters_of
from keepwarm.server.api.common.wire import Name, Wire
from keepwarm.server.http import limits
from keepwarm.server.http.errors import invalid
from keepwarm.server.http.jsontext import JsonResponse
from keepwarm.server.http.log import note

router = APIRouter(route_class=JsonRoute)


class EmbeddingBody(Wire):
    model: Name = ""
    input: str | Annotated[list[str], Field(min_length=1, max_length=limits.EMBEDDING_INPUTS)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Field(ge=1)] | None = None

    @field_validator("input", mode="before")
    @classmethod
    def _refuse_token_ids(cls, given: Any) -> Any:
        match given:
            case [int(), *_] | [[int(), *_], *_]:
                raise ValueError(
                    "token ids may come from another model's tokenizer, so send text. "
                    "In LangChain, pass check_embedding_ctx_length=False."
                )
        return given


@router.post("/v1/embeddings")
def create_embeddings(body: EmbeddingBody, http: Request) -> Response:
    texts = [body.input] if isinstance(body.input, str) else body.input
    embeddings = engine_of(http).embed(texts, model=body.model or None)
    vectors = embeddings.vectors
    if body.dimensions is not None:
        vectors = [_shortened(vector, body.dimensions) for vector in vectors]
    encode = _base64 if body.encoding_format == "base64" else list
    tokens = embeddings.prompt_tokens
    note(http, f"{embeddings.model}: {tokens} tokens in {len(texts)} inputs")
    meters_of(http).embedded.labels(embeddings.model).inc(tokens)
    data = [
        {"object": "embedding", "index": index, "embedding": encode(vector)}
        for index, vector in enumerate(vectors)
    ]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return JsonResponse({"object": "list", "model": embeddings.model, "data": data, "usage": usage})


def _shortened(vector: Sequence[float], dimensions: int) -> Sequence[float]:
    if dimensions > len(vector):
        raise invalid("dimensions", f"this model's vectors have only {len(vector)}")
    length = math.hypot(*vector[:dimensions]) or 1.0
    return [value / length for value in vector[:dimensions]]


def _base64(vector: Sequence[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
