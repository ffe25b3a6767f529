"""The metrics, for Prometheus."""

from fastapi import APIRouter, Request, Response

from keepwarm.server.api.common.routing import engine_of, meters_of

router = APIRouter()


@router.get("/metrics", response_class=Response)
def metrics(http: Request) -> Response:
    from keepwarm.server.metrics.scrape import CONTENT_TYPE, Scrape

    return Response(Scrape(engine_of(http), meters_of(http)).text(), media_type=CONTENT_TYPE)
