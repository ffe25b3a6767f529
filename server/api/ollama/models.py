"""Ollama's routes that list, show, copy and delete models."""

import hashlib
from datetime import UTC, datetime, timedelta

from fastapi import APIRouter, Request, Response

from keepwarm.engine import InvalidRequestError, ModelInfo, ModelStatus
from keepwarm.server.api.common.routing import JsonRoute, engine_of
from keepwarm.server.api.common.wire import Name, Wire
from keepwarm.server.api.ollama.body import Named
from keepwarm.server.http.access import is_owner
from keepwarm.server.http.jsontext import Json
from keepwarm.server.showing import NO_MODELFILES, NO_PUBLISHING, details, modified_at, shown

# Clients compare this with the Ollama releases that brought the features which they use.
API_VERSION = "0.13.0"
FOREVER = 100 * 365 * 86400  # seconds; the `ollama` command shows over twenty years as "Forever"

router = APIRouter(prefix="/api", route_class=JsonRoute)


class Copy(Wire):
    source: Name
    destination: Name


@router.get("/version")
@router.head("/version", include_in_schema=False)
async def version() -> Json:
    return {"version": API_VERSION}


@router.get("/tags")
@router.head("/tags", include_in_schema=False)
def tags(http: Request) -> Json:
    usable = [m.info for m in engine_of(http).models() if m.info.kind in ("chat", "embedding")]
    return {
        "models": [
            _summary(info, name)
            for info in usable
            for name in (info.short_name or info.id, *info.copies)
        ]
    }


@router.get("/ps")
async def ps(http: Request) -> Json:
    return {"models": [_running(model) for model in engine_of(http).loaded()]}


@router.post("/show")
def show(body: Named, http: Request) -> Json:
    return shown(engine_of(http), body.model_name or None)


@router.delete("/delete")
def delete(body: Named, http: Request) -> Response:
    engine_of(http).delete_model(body.model_name, is_owner=is_owner(http))
    return Response()


@router.post("/copy")
def copy(body: Copy, http: Request) -> Response:
    engine_of(http).copy_model(body.source, body.destination)
    return Response()


@router.post("/create", include_in_schema=False)
@router.post("/blobs/{digest}", include_in_schema=False)
async def create() -> None:
    raise InvalidRequestError(NO_MODELFILES)


@router.post("/push", include_in_schema=False)
@router.post("/me", include_in_schema=False)  # the account, which `push` and `signin` ask for first
async def push() -> None:
    raise InvalidRequestError(NO_PUBLISHING)


def _running(model: ModelStatus) -> Json:
    left = FOREVER if model.unloads_in is None else min(model.unloads_in, FOREVER)
    return _summary(model.info, model.info.short_name or model.info.id) | {
        "context_length": model.context,
        "size_vram": model.info.size * (model.backend not in (None, "cpu")),
        "expires_at": (datetime.now(UTC) + timedelta(seconds=left)).isoformat(),
    }


def _summary(info: ModelInfo, name: str) -> Json:
    """Hashing the weights would take minutes, so the digest is of the name, size and time."""
    digest = hashlib.sha256(ascii((info.id, info.size, info.modified)).encode()).hexdigest()
    return {
        "name": name,
        "model": name,
        "modified_at": modified_at(info),
        "size": info.size,
        "digest": digest,
        "details": details(info),
    }
