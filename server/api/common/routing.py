"""What every route shares: its engine and meters, and how its body is read."""

from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, ClassVar

from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response

from keepwarm.engine import Engine
from keepwarm.server.api.common.content import size_of_files
from keepwarm.server.http import jsontext, limits, warnings
from keepwarm.server.http.access import guard_route
from keepwarm.server.http.errors import ApiError, invalid
from keepwarm.server.metrics.meters import Meters


def engine_of(http: Request) -> Engine:
    engine: Engine = http.app.state.engine
    return engine


def meters_of(http: Request) -> Meters:
    meters: Meters = http.app.state.meters
    return meters


def too_large(limit: int, remark: str = "") -> ApiError:
    problem = f"The body is over the limit of {limit} bytes{remark}."
    return ApiError(413, "request_too_large", problem)


async def limited_body(http: Request, limit: int) -> AsyncIterator[bytes]:
    refusal = too_large(limit)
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

    expected: ClassVar[tuple[type, str]] = dict, "object"

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def read_and_handle(http: Request) -> Response:
            await guard_route(http)  # dependencies run only after the body has been read
            warnings.begin()
            if (encoding := http.headers.get("content-encoding", "identity")) != "identity":
                problem = f"The body is compressed with {encoding!r}. Send it uncompressed."
                raise ApiError(415, "unsupported_encoding", problem)
            body = b"".join([chunk async for chunk in limited_body(http, limits.WITH_FILES)])
            MutableHeaders(scope=http.scope)["content-type"] = "application/json"
            return await handle(_ParsedRequest(http, body, *self.expected))

        return handle if self.body_field is None else read_and_handle


class JsonListRoute(JsonRoute):
    expected = list, "array"


class _ParsedRequest(Request):
    def __init__(self, http: Request, body: bytes, kind: type, name: str) -> None:
        super().__init__(http.scope, http.receive)
        self._text = body
        excess = len(body) - limits.BODY_BYTES
        refusal = too_large(limits.BODY_BYTES, ", apart from files")
        try:
            self._value = jsontext.parse(body)
        except ValueError as error:
            raise (
                refusal if excess > 0 else invalid(None, f"not readable as JSON: {error}")
            ) from None
        if excess > 0 and excess > size_of_files(self._value):
            raise refusal
        if not isinstance(self._value, kind):
            raise invalid(None, f"should be a JSON {name}")

    async def body(self) -> bytes:
        return self._text

    async def json(self) -> Any:
        return self._value
