"""A reply's frames as a response: sent one by one, or run through for what they build."""

from collections.abc import AsyncIterator

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.responses import Response, StreamingResponse

from keepwarm.server.http.jsontext import Json, JsonResponse, dump

Frame = Json | str

NEVER = 10**9  # seconds between comment pings: each API keeps its streams alive with real events


def event_stream(frames: AsyncIterator[Frame]) -> Response:
    return EventSourceResponse((_server_sent(frame) async for frame in frames), ping=NEVER)


def json_lines(frames: AsyncIterator[Frame]) -> Response:
    lines = (f"{dump(frame)}\n" async for frame in frames)
    return StreamingResponse(lines, media_type="application/x-ndjson")


async def whole(frames: AsyncIterator[Frame], built: Json) -> Response:
    async for _ in frames:
        pass
    return JsonResponse(built)


def _server_sent(frame: Frame) -> ServerSentEvent:
    """Responses and Messages name each event after its `type`. Chat's chunks have none."""
    if isinstance(frame, str):
        return ServerSentEvent(frame, sep="\n")
    return ServerSentEvent(dump(frame), event=frame.get("type"), sep="\n")
