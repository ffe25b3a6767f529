"""A reply's frames as a response: sent one by one, or run through for what they build."""

from collections.abc import AsyncIterator, Callable
from typing import Any

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse

from keepwarm.engine import EngineError
from keepwarm.server.http.errors import ApiError, is_ollamas, noted
from keepwarm.server.http.jsontext import Json, JsonResponse, dump

Frame = Json | str
OnError = Callable[[ApiError], Frame] | None  # None: the error as its API gives it

NEVER = 10**9  # seconds between comment pings: each API keeps its streams alive with real events


def streamed(http: Request, frames: AsyncIterator[Any], on_error: OnError = None) -> Response:
    """As lines of JSON in Ollama's API, and as events in the others. An error is the last one.

    What is a line or an event already passes as it is.
    """

    async def frames_or_error() -> AsyncIterator[Any]:
        try:
            async for frame in frames:
                yield frame
        except (ApiError, EngineError) as failure:
            error = noted(http, failure)
            yield on_error(error) if on_error else error.for_client(http)
        except ClientDisconnect:
            pass

    if not is_ollamas(http):
        return event_stream(frames_or_error())
    lines = (f"{dump(f)}\n" if isinstance(f, dict) else f async for f in frames_or_error())
    return StreamingResponse(lines, media_type="application/x-ndjson")


def event_stream(frames: AsyncIterator[Frame]) -> Response:
    return EventSourceResponse((_server_sent(frame) async for frame in frames), ping=NEVER)


async def whole(frames: AsyncIterator[Frame], built: Json) -> Response:
    async for _ in frames:
        pass
    return JsonResponse(built)


def _server_sent(frame: Frame | ServerSentEvent) -> ServerSentEvent:
    """Responses and Messages name each event after its `type`. Chat's chunks have none."""
    if isinstance(frame, dict):
        return ServerSentEvent(dump(frame), event=frame.get("type"), sep="\n")
    return ServerSentEvent(frame, sep="\n") if isinstance(frame, str) else frame
