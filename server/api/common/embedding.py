"""Embeddings, whichever API asks for them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from starlette.requests import Request

from keepwarm.engine import Embeddings, Ranking
from keepwarm.server.api.common.naming import served_status
from keepwarm.server.api.common.prompts import Prompts, text_or_ids
from keepwarm.server.api.common.routing import engine_of, meters_of
from keepwarm.server.api.common.wire import Amount, Name, Wire, also
from keepwarm.server.http import limits, warnings
from keepwarm.server.http.errors import invalid
from keepwarm.server.http.jsontext import NumbersResponse
from keepwarm.server.http.log import note


class EmbeddingOptions(Wire):
    model: Name = ""
    input: Prompts
    dimensions: Amount = 0
    truncate: bool | None = also("truncate")

    def embed(self, http: Request) -> Embeddings:
        if len(self.input) > limits.EMBEDDING_INPUTS:
            raise invalid("input", f"should have at most {limits.EMBEDDING_INPUTS} items")
        engine = engine_of(http)
        model = served_status(engine, self.model, "embedding").info.id
        if not self.input:  # which Ollama's clients send to load the model
            engine.load(model)
            return Embeddings(model, [], 0)
        texts = [text_or_ids(engine, model, prompt) for prompt in self.input]
        found = engine.embed(texts, model, truncate=self.truncate)
        account(http, found, f"{len(texts)} inputs")
        if not self.dimensions:
            return found
        return replace(found, vectors=[_shortened(each, self.dimensions) for each in found.vectors])


def account(http: Request, found: Embeddings | Ranking, what: str) -> None:
    warnings.warn(*found.warnings)
    note(http, f"{found.model}: {found.prompt_tokens} tokens in {what}")
    meters_of(http).embedded.labels(found.model).inc(found.prompt_tokens)


def listing(found: Embeddings | Ranking, **fields: object) -> NumbersResponse:
    usage = {"prompt_tokens": found.prompt_tokens, "total_tokens": found.prompt_tokens}
    reply = {"object": "list", "model": found.model, **fields, "usage": usage}
    return NumbersResponse(reply | warnings.field())


def _shortened(vector: Sequence[float], dimensions: int) -> Sequence[float]:
    if dimensions > len(vector):
        warnings.warn(f"This model's vectors have only {len(vector)} dimensions.")
        return vector
    length = math.hypot(*vector[:dimensions]) or 1.0
    return [value / length for value in vector[:dimensions]]
