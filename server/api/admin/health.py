"""Whether the server is up, and how far its models have loaded. It needs no key."""

from fastapi import APIRouter, Request

from keepwarm.server.api.common.routing import engine_of
from keepwarm.server.http.jsontext import Json

router = APIRouter()


@router.get("/health")
@router.get("/v1/health")
async def health(http: Request) -> Json:
    models = engine_of(http).loaded()
    status = "ok" if all(model.state == "ready" for model in models) else "loading"
    return {
        "status": "stuck" if any(model.stuck for model in models) else status,
        "models": [
            {"id": m.info.id, "state": m.state, "progress": m.progress, "stuck": m.stuck}
            for m in models
        ],
    }
