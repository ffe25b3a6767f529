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
from keepwarm.server.api.common.frames import OnError, streamed
from keepwarm.server.http.errors import is_ollamas

Result = TypeVar("Result")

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


def generates(route: Callable[..., Awaitable[Response]]) -> Callable[..., Awaitable[Response]]:
    """For a route whose body may ask for a stream."""

    @wraps(route)
    async def responding(body: Any, http: Request) -> Response:
        return await kept_alive(http, route(body, http), body.stream)

    return responding


async def kept_alive(
    http: Request, responding: Awaitable[Response], is_streamed: bool, on_error: OnError = None
) -> Response:
    """If a stream is slow to begin, it begins with what its client passes over."""
    if not is_streamed:
        return await responding
    task = asyncio.ensure_future(responding)
    if (await asyncio.wait([task], timeout=PATIENCE))[0]:
        return task.result()

    async def chunks() -> AsyncIterator[Any]:
        while not task.done():
            yield " " if is_ollamas(http) else ServerSentEvent(comment="loading", sep="\n")
            await asyncio.wait([task], timeout=KEEP_ALIVE_SECONDS)
        response = task.result()
        if isinstance(response, StreamingResponse | EventSourceResponse):
            async for chunk in response.body_iterator:
                yield chunk
        else:
            yield response.body

    task.add_done_callback(lambda _: task.cancelled() or task.exception())  # if nobody asks
    return streamed(http, chunks(), on_error)
