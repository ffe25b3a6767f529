"""Which model answers a request that names one which is not here."""

import re
from dataclasses import replace

from starlette.requests import Request as HttpRequest

from keepwarm.engine import Engine, ModelStatus, NotFoundError, Request
from keepwarm.engine.types.model_info import ModelKind
from keepwarm.server.api.common.routing import engine_of
from keepwarm.server.http.access import is_owner
from keepwarm.server.http.warnings import warn

# What clients ask for until they are told otherwise.
HOSTED = re.compile(
    r"(?:[\w-]+/)?(?:gpt-\d|o\d(?:-|$)|chatgpt-|codex-|claude-|gemini-|grok-\d|text-(?:embedding|davinci)"
    r"|rerank-|jina-reranker-"
    r"|davinci|babbage|(?:default|local|local-model|model|auto|any)$)",
    re.IGNORECASE,
)


def as_served(http: HttpRequest, request: Request) -> Request:
    """As a generation would have it."""
    model = served_model(engine_of(http), request.model)
    return replace(request, model=model, is_owner=is_owner(http))


def served_status(engine: Engine, name: str, kind: ModelKind = "chat") -> ModelStatus:
    return engine.model(served_model(engine, name, kind), kind=kind)


def served_model(engine: Engine, name: str | None, kind: ModelKind = "chat") -> str | None:
    """None is the default model. A misspelling among several models stays an error."""
    if not name:
        return None
    try:
        return engine.model(name).info.id
    except NotFoundError:
        infos = [model.info for model in engine.models() if model.info.kind == kind]
        served = [info.id for info in infos if not info.owner] or [info.id for info in infos]
        if not served or (served[1:] and not HOSTED.match(name)):
            raise
    warn(f"There is no model {name[:100]!r}, so the default one answers.")
    return None if served[1:] else served[0]
