"""Which model answers a request that names one which is not here."""

import re
from contextlib import suppress
from dataclasses import replace

from keepwarm.engine import Engine, NotFoundError, Request
from keepwarm.engine.types.model_info import RUNNABLE, ModelKind
from keepwarm.server.http.warnings import warn

# What clients ask for until they are told otherwise.
HOSTED = re.compile(
    r"(?:[\w-]+/)?(?:gpt-\d|o\d(?:-|$)|chatgpt-|codex-|claude-|gemini-|grok-\d|text-(?:embedding|davinci)"
    r"|rerank-|jina-reranker-"
    r"|davinci|babbage|(?:default|local|local-model|model|auto|any)$)",
    re.IGNORECASE,
)


def for_served_model(engine: Engine, request: Request) -> Request:
    return replace(request, model=served_model(engine, request.model))


def served_model(engine: Engine, name: str | None, kind: ModelKind = "chat") -> str | None:
    """None is the default model. A misspelling among several models stays an error."""
    if not name:
        return None
    try:
        return exact_model(engine, name)
    except NotFoundError:
        served = [model.info.id for model in engine.models() if model.info.kind == kind]
        if not served or (served[1:] and not HOSTED.match(name)):
            raise
    warn(f"There is no model {name[:100]!r}, so the default one answers.")
    return None if served[1:] else served[0]


def exact_model(engine: Engine, name: str) -> str:
    """Also as Ollama's clients write it: with `:latest`, or as the repository that was pulled."""
    try:
        return engine.model(name).info.id
    except NotFoundError:
        bare = re.sub(r"^(?:hf|huggingface)\.co/|:latest$", "", name)
        if bare != name:
            with suppress(NotFoundError):
                return engine.model(bare).info.id
        repository, _, quantization = bare.lower().partition(":")
        pulled = [
            model.info
            for model in (engine.models() if "/" in repository else ())
            if f"/{repository}/" in model.info.files[0].as_posix().lower()
            and quantization in model.info.id.lower()
            and model.info.kind in RUNNABLE
        ]
        if len(pulled) == 1:
            return pulled[0].id
        raise
