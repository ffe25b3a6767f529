"""What every route shares: its engine and meters, and how its body is read."""

from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response

from keepwarm.engine import Engine
from keepwarm.server.http import jsontext, limits, warnings
from keepwarm.server.http.errors import ApiError, invalid
from keepwarm.server.metrics.meters import Meters


def engine_of(http: Request) -> Engine:
    engine: Engine = http.app.state.engine
    return engine


def meters_of(http: Request) -> Meters:
    meters: Meters = http.app.state.meters
    return meters


async def limited_body(http: Request, limit: int) -> AsyncIterator[bytes]:
    refusal = ApiError(413, "request_too_large", f"The body is over the limit of {limit} bytes.")
    if int(http.headers.get("content-length", 0)) > limit:
        raise refusal
    size = 0
    async for chunk in http.stream():
        size += len(chunk)
        if size > limit:
            raise refusal
        yield chunk


class JsonRoute(APIRoute):
    """Reads a body as JSON whatever its Content-Type says: `curl -d` calls it a form.

    That lets a web page post without a preflight, which is what the Origin check is for.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def read_and_handle(http: Request) -> Response:
            warnings.begin()
            if (encoding := http.headers.get("content-encoding", "identity")) != "identity":
                problem = f"The body is compressed with {encoding!r}. Send it uncompressed."
                raise ApiError(415, "unsupported_encoding", problem)
            body = b"".join([chunk async for chunk in limited_body(http, limits.BODY_BYTES)])
            MutableHeaders(scope=http.scope)["content-type"] = "application/json"
            return await handle(_ParsedRequest(http, body))

        return handle if self.body_field is None else read_and_handle


class _ParsedRequest(Request):
    def __init__(self, http: Request, body: bytes) -> None:
        super().__init__(http.scope, http.receive)
        self._text = body
        try:
            self._value = jsontext.parse(body)
        except ValueError as error:
            raise invalid(None, f"not readable as JSON: {error}") from None
        if not isinstance(self._value, dict):
            raise invalid(None, "should be a JSON object")

    async def body(self) -> bytes:
        return self._text

    async def json(self) -> Any:
        return self._value
