"""The HTTP application: the log, the guards and the routes, over one engine."""

from fastapi import Depends, FastAPI
from starlette.middleware import Middleware

from keepwarm.engine import Engine
from keepwarm.server.config.settings import ServerSettings
from keepwarm.server.http import access, errors
from keepwarm.server.http.jsontext import JsonResponse
from keepwarm.server.http.log import RequestLog
from keepwarm.server.http.traffic import Gate, Traffic
from keepwarm.server.metrics.meters import Meters
from keepwarm.server.routes import App
from keepwarm.server.web.download import Downloader


def create_app(
    engine: Engine, settings: ServerSettings, key: str, traffic: Traffic | None = None
) -> FastAPI:
    access.warn_if_open(settings)
    meters, traffic = Meters(), traffic or Traffic()
    app = App(
        title="keepwarm",
        version="1",
        # FastAPI's two documentation pages load their scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        default_response_class=JsonResponse,
        middleware=[
            Middleware(RequestLog, meters.count_request),
            *access.guards(settings, key),
            Middleware(Gate, traffic),
        ],
        dependencies=[Depends(access.guard_route)],
        exception_handlers=dict.fromkeys([*errors.EXPECTED, Exception], errors.error_response),
    )
    app.state.engine, app.state.meters, app.state.traffic = engine, meters, traffic
    app.state.downloader = Downloader(engine)
    return app
