"""Waiting for a model, which may have to load first, or be busy."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from functools import wraps
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_thread
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse

from keepwarm.engine import Cancellation, EngineError
from keepwarm.server.api.common.frames import NEVER, Frame, event_stream, json_lines
from keepwarm.server.http.errors import ApiError, from_engine
from keepwarm.server.http.log import note

Result = TypeVar("Result")
Send = Callable[[AsyncIterator[Frame]], Response]

PATIENCE = 3.0  # seconds before a stream begins, though a refusal may yet come; httpx waits 5
KEEP_ALIVE_SECONDS = 2.0


async def until_hang_up(http: Request) -> None:
    while (await http.receive())["type"] != "http.disconnect":
        pass


async def in_own_thread(http: Request, call: Callable[[], Result]) -> Result:
    """Not one of the few that all routes share. A hang-up cancels the model's work."""
    cancellation = Cancellation()

    # Not in this task's context, which a connection's later requests may inherit.
    def covered() -> Result:
        with cancellation:
            return call()

    hang_up = asyncio.create_task(until_hang_up(http))
    hang_up.add_done_callback(lambda _: cancellation.cancel())
    try:
        return await to_thread.run_sync(covered, limiter=CapacityLimiter(math.inf))
    except EngineError:
        if hang_up.done():
            raise ClientDisconnect from None
        raise
    finally:
        hang_up.cancel()


def waits_for_model(route: Callable[..., Result]) -> Callable[..., Coroutine[Any, Any, Result]]:
    @wraps(route)
    async def waiting(http: Request, **arguments: Any) -> Result:
        return await in_own_thread(http, lambda: route(http=http, **arguments))

    return waiting


async def kept_alive(
    http: Request,
    responding: Awaitable[Response],
    is_streamed: bool,
    on_error: Callable[[ApiError], Frame],
    send: Send = event_stream,
) -> Response:
    """If a stream is slow to begin, it begins with what its client passes over."""
    if not is_streamed:
        return await responding
    task = asyncio.ensure_future(responding)
    if (await asyncio.wait([task], timeout=PATIENCE))[0]:
        return task.result()

    async def refusal(error: ApiError) -> AsyncIterator[Frame]:
        note(http, error.for_log())
        yield on_error(error)

    async def chunks() -> AsyncIterator[Any]:
        while not task.done():
            yield " " if send is json_lines else ServerSentEvent(comment="loading", sep="\n")
            await asyncio.wait([task], timeout=KEEP_ALIVE_SECONDS)
        try:
            response = task.result()
        except (ApiError, EngineError) as error:
            response = send(refusal(error if isinstance(error, ApiError) else from_engine(error)))
        except ClientDisconnect:
            return
        if isinstance(response, StreamingResponse | EventSourceResponse):
            async for chunk in response.body_iterator:
                yield chunk
        else:
            yield response.body

    task.add_done_callback(lambda _: task.cancelled() or task.exception())  # if nobody asks
    if send is json_lines:
        return StreamingResponse(chunks(), media_type="application/x-ndjson")
    return EventSourceResponse(chunks(), ping=NEVER)
