"""Whether a router should send requests here, and the requests that a stop has to wait for."""

from collections.abc import Sequence
from dataclasses import dataclass

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from keepwarm.engine import ModelStatus
from keepwarm.server.http.errors import ApiError, error_response
from keepwarm.server.http.open_routes import HEALTH_CHECKS

REFUSAL = "This server is stopping. Send the request again."


@dataclass
class Traffic:
    open: int = 0  # requests
    is_draining: bool = False
    has_started: bool = False

    def is_ready(self, models: Sequence[ModelStatus]) -> bool:
        """Only the first load counts. After an idle night, every replica loads at the same time."""
        self.has_started |= not models or any(model.state == "ready" for model in models)
        return self.has_started and not (self.is_draining or any(m.stuck for m in models))


@dataclass
class Gate:
    app: ASGIApp
    traffic: Traffic

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in (*HEALTH_CHECKS, "/metrics"):
            return await self.app(scope, receive, send)
        self.traffic.open += 1
        try:
            app = self.app
            if self.traffic.is_draining:
                app = await error_response(Request(scope), ApiError(503, "draining", REFUSAL))
            return await app(scope, receive, send)
        finally:
            self.traffic.open -= 1
