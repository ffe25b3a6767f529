"""The metrics, for Prometheus."""

from fastapi import APIRouter, Request, Response

from keepwarm.server.api.common.routing import engine_of, meters_of
from keepwarm.server.metrics.scrape import CONTENT_TYPE, scrape

router = APIRouter()


@router.get("/metrics", response_class=Response)
def metrics(http: Request) -> Response:
    return Response(scrape(engine_of(http), meters_of(http)), media_type=CONTENT_TYPE)
