"""Ollama's routes for models: tags, show, ps, pull and delete."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from keepwarm.engine import Engine, ModelError, ModelInfo, NotFoundError
from keepwarm.server.api.common.frames import streamed
from keepwarm.server.api.common.routing import JsonRoute, engine_of
from keepwarm.server.api.common.wire import Name, Wire, also
from keepwarm.server.http.access import is_owner
from keepwarm.server.http.jsontext import Json, JsonResponse

# Clients compare this with the Ollama releases that brought the features which they use.
API_VERSION = "0.13.0"

PROGRESS_EVERY = 0.5  # seconds

router = APIRouter(prefix="/api", route_class=JsonRoute)


class Named(Wire):
    model: Name | None = also("model", "name")
    stream: bool = True


@router.get("/version")
@router.head("/version", include_in_schema=False)
async def version() -> Json:
    return {"version": API_VERSION}


@router.get("/tags")
@router.head("/tags", include_in_schema=False)
def tags(http: Request) -> Json:
    usable = [m.info for m in engine_of(http).models() if m.info.kind in ("chat", "embedding")]
    return {"models": [_summary(info) for info in usable]}


@router.get("/ps")
async def ps(http: Request) -> Json:
    return {
        "models": [
            _summary(model.info)
            | {
                "context_length": model.context,
                "size_vram": model.info.size * (model.backend not in (None, "cpu")),
            }
            for model in engine_of(http).loaded()
        ]
    }


@router.post("/show")
def show(body: Named, http: Request) -> Json:
    engine = engine_of(http)
    status = engine.model(body.model or None)
    info, template = status.info, engine.chat_template(status.info.id)
    thinks = any(word in template for word in ("<think>", "thinking", "reasoning"))
    chat = ["completion", "tools", *["thinking"] * thinks]
    chat += ["vision" if modality == "image" else modality for modality in status.modalities]
    sizes = {
        "context_length": status.context,
        "embedding_length": info.width,
        "block_count": info.layers,
    }
    return {
        "modelfile": "",
        "parameters": f"num_ctx {status.context}",
        "template": template,
        "details": _details(info),
        "model_info": {
            "general.architecture": info.architecture,
            "general.basename": info.id,
            "general.parameter_count": info.parameters,
            **{f"{info.architecture}.{name}": size for name, size in sizes.items()},
        },
        "capabilities": chat if info.kind == "chat" else [info.kind],
        "modified_at": _time(info),
    }


@router.delete("/delete")
def delete(body: Named, http: Request) -> Response:
    engine_of(http).delete_model(body.model or "", is_owner=is_owner(http))
    return Response()


@router.post("/pull")
async def pull(body: Named, http: Request) -> Response:
    """The download goes on if the client hangs up."""
    progress: Json = {}
    pulling = run_in_threadpool(_pull, engine_of(http), body.model or "", progress)
    work = asyncio.ensure_future(pulling)
    work.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def lines() -> AsyncIterator[Json]:
        while not work.done():
            yield {"status": f"pulling {body.model}", **progress}
            await asyncio.wait([work], timeout=PROGRESS_EVERY)
        yield work.result()

    return streamed(http, lines()) if body.stream else JsonResponse(await asyncio.shield(work))


def _pull(engine: Engine, name: str, progress: Json) -> Json:
    with suppress(NotFoundError, ModelError):
        return {"status": "success", "model": engine.model(name).info.id}
    pulled = engine.pull(name, lambda done, total: progress.update(completed=done, total=total))
    return {"status": "success", "model": pulled.info.id}


def _summary(info: ModelInfo) -> Json:
    """Hashing the weights would take minutes, so the digest is of the name, size and time."""
    digest = hashlib.sha256(ascii((info.id, info.size, info.modified)).encode()).hexdigest()
    return {
        "name": info.id,
        "model": info.id,
        "modified_at": _time(info),
        "size": info.size,
        "digest": digest,
        "details": _details(info),
    }


def _details(info: ModelInfo) -> Json:
    millions = info.parameters / 1e6
    return {
        "parent_model": "",
        "format": info.format,
        "family": info.architecture,
        "families": [info.architecture],
        "parameter_size": f"{millions / 1000:.1f}B" if millions >= 1000 else f"{millions:.0f}M",
        "quantization_level": info.quantization,
    }


def _time(info: ModelInfo) -> str:
    return datetime.fromtimestamp(info.modified, UTC).isoformat()
