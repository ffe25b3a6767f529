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
    models, traffic = engine_of(http).loaded(), http.app.state.traffic
    states = {
        "draining": traffic.is_draining,
        "stuck": any(model.stuck for model in models),
        "loading": any(model.state != "ready" for model in models),
    }
    return {
        "status": next((state for state, holds in states.items() if holds), "ok"),
        "ready": traffic.is_ready(models),
        "models": [
            {"id": m.info.id, "state": m.state, "progress": m.progress, "stuck": m.stuck}
            for m in models
        ],
    }


@router.get("/health/ready")
async def readiness(http: Request, response: Response) -> Json:
    """The same, for a router: 503 while requests should go elsewhere."""
    answer = await health(http)
    response.status_code = 200 if answer["ready"] else 503
    return answer


@router.get("/metrics", response_class=Response)
def metrics(http: Request) -> Response:
    text = scrape(engine_of(http), meters_of(http), is_owner(http))
    return Response(text, media_type=CONTENT_TYPE)
