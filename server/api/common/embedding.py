"""Embeddings, whichever API asks for them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import Field
from starlette.requests import Request

from keepwarm.engine import Embeddings
from keepwarm.server.api.common.naming import served_model
from keepwarm.server.api.common.prompts import Prompts, text_or_ids
from keepwarm.server.api.common.routing import engine_of, meters_of
from keepwarm.server.api.common.wire import Name, Wire, also
from keepwarm.server.http import limits
from keepwarm.server.http.errors import invalid
from keepwarm.server.http.log import note
from keepwarm.server.http.warnings import warn


class EmbeddingOptions(Wire):
    model: Name = ""
    input: Prompts
    dimensions: Annotated[int, Field(ge=1)] | None = None
    truncate: bool | None = also("truncate")

    def embed(self, http: Request) -> Embeddings:
        if len(self.input) > limits.EMBEDDING_INPUTS:
            raise invalid("input", f"should have at most {limits.EMBEDDING_INPUTS} items")
        engine = engine_of(http)
        model = (
            served_model(engine, self.model, "embedding") or engine.model(kind="embedding").info.id
        )
        texts = [text_or_ids(engine, model, prompt) for prompt in self.input]
        found = engine.embed(texts, model, truncate=self.truncate)
        warn(*found.warnings)
        note(http, f"{found.model}: {found.prompt_tokens} tokens in {len(texts)} inputs")
        meters_of(http).embedded.labels(found.model).inc(found.prompt_tokens)
        if self.dimensions is None:
            return found
        return replace(found, vectors=[_shortened(each, self.dimensions) for each in found.vectors])


def _shortened(vector: Sequence[float], dimensions: int) -> Sequence[float]:
    if dimensions > len(vector):
        raise invalid("dimensions", f"this model's vectors have only {len(vector)}")
    length = math.hypot(*vector[:dimensions]) or 1.0
    return [value / length for value in vector[:dimensions]]
