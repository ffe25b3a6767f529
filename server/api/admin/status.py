"""Whether the server is up and how far its models have loaded, and the metrics for Prometheus."""

from fastapi import APIRouter, Request, Response

from keepwarm.server.api.common.routing import engine_of, meters_of
from keepwarm.server.http.access import is_owner
from keepwarm.server.http.jsontext import Json
from keepwarm.server.metrics.scrape import CONTENT_TYPE, scrape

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


@router.get("/metrics", response_class=Response)
def metrics(http: Request) -> Response:
    text = scrape(engine_of(http), meters_of(http), is_owner(http))
    return Response(text, media_type=CONTENT_TYPE)
