"""The stored conversations: list, pin, delete, export and import."""

import io
from collections.abc import AsyncIterator, Generator, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import anyio.from_thread
from fastapi import APIRouter, Query, Request, Response
from starlette.background import BackgroundTask
from starlette.responses import StreamingResponse

from keepwarm.engine import Session
from keepwarm.server.api.common.routing import JsonRoute, engine_of, limited_body
from keepwarm.server.api.common.wire import Wire
from keepwarm.server.http.jsontext import Json

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BYTES = "application/octet-stream"

router = APIRouter(prefix="/v1/sessions", route_class=JsonRoute)


class SessionChange(Wire):
    pinned: bool


@router.get("")
def list_sessions(
    http: Request, limit: Annotated[int | None, Query(ge=1)] = None, after: str | None = None
) -> Json:
    engine = engine_of(http)
    sessions = engine.sessions(limit and limit + 1, after)
    return {
        "object": "list",
        "data": [_describe(session) for session in sessions[:limit]],
        "has_more": len(sessions) > len(sessions[:limit]),
        "total": engine.count_sessions(),
        "disk": asdict(engine.disk_usage()),
        "saved": asdict(engine.saved()),
    }


@router.delete("")
def delete_sessions(http: Request) -> Json:
    # FastAPI would take an empty `model` for none, and so for all sessions.
    engine_of(http).delete_sessions(http.query_params.get("model"))
    return {"object": "list", "deleted": True}


@router.delete("/", include_in_schema=False)
def delete_without_id(http: Request) -> None:
    """It would be redirected to the route above, and an empty id would delete every session."""
    engine_of(http).delete_session("")


@router.post("/import", openapi_extra={"requestBody": {"content": {BYTES: {}}}})
def import_session(http: Request) -> Json:
    engine = engine_of(http)
    upload = _Upload(limited_body(http, engine.disk_usage().cap))
    return _describe(engine.import_session(io.BufferedReader(upload)))


@router.get("/{session_id}")
def get_session(session_id: str, http: Request) -> Json:
    return _describe(engine_of(http).session(session_id))


@router.patch("/{session_id}")
def change_session(session_id: str, change: SessionChange, http: Request) -> Json:
    return _describe(engine_of(http).pin_session(session_id, change.pinned))


@router.delete("/{session_id}")
def delete_session(session_id: str, http: Request) -> Json:
    session_id = engine_of(http).delete_session(session_id)
    return {"id": session_id, "object": "session", "deleted": True}


@router.get("/{session_id}/export")
def export_session(session_id: str, http: Request) -> Response:
    chunks = _closable(engine_of(http).export_session(session_id))
    # After a hang-up, the export would keep its session from eviction until it was collected.
    return StreamingResponse(chunks, media_type=BYTES, background=BackgroundTask(chunks.close))


def _closable(chunks: Iterator[bytes]) -> Generator[bytes, None, None]:
    yield from chunks


def _describe(session: Session) -> Json:
    return {"object": "session", **vars(session)}


class _Upload(io.RawIOBase):
    """A request's body as a file for a route's thread, so that it is never held whole."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._unread = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if count := self._unread.readinto(buffer):
            return count
        self._unread = io.BytesIO(anyio.from_thread.run(self._next_chunk))
        return self._unread.readinto(buffer)

    async def _next_chunk(self) -> bytes:
        return await anext(self._chunks, b"")
