"""The engine's work for one HTTP request: its events merged, kept alive, and ended on a hang-up."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Self

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from keepwarm.engine import Engine, Event, Finished, Reply, Request, Started, Stream, gather
from keepwarm.server.api.common.frames import Frame, OnError, streamed
from keepwarm.server.api.common.naming import served_model
from keepwarm.server.api.common.report import summary
from keepwarm.server.api.common.routing import engine_of, meters_of
from keepwarm.server.api.common.waiting import KEEP_ALIVE_SECONDS, until_hang_up
from keepwarm.server.http import limits
from keepwarm.server.http.access import is_owner
from keepwarm.server.http.errors import invalid
from keepwarm.server.http.log import ARRIVAL, note
from keepwarm.server.http.warnings import warn
from keepwarm.server.metrics.meters import ReplyWatch


@dataclass(frozen=True)
class Silence:
    """Nothing was sent for a while. Some clients time out on SSE comments, so send an event."""


def open_streams(engine: Engine, requests: Sequence[Request]) -> list[Stream]:
    """All or none."""
    files = [media for request in requests for each in request.messages for media in each.media]
    files += [media for request in requests for media in request.media]
    if sum(len(media.data) for media in files) > limits.WITH_FILES:
        raise invalid("n", "is too large for a chat with such large files. Ask for fewer choices.")
    model = served_model(engine, requests[0].model)
    with ExitStack() as opened:
        streams = [opened.enter_context(engine.stream(replace(r, model=model))) for r in requests]
        opened.pop_all()
    return streams


class Generation:
    """Several requests (the `n` choices of a reply) as one stream of numbered events."""

    def __init__(self, http: HttpRequest, streams: list[Stream]) -> None:
        self.http, self._streams = http, streams
        self.started: list[Started] = []
        self._pumps = [asyncio.create_task(self._pump(*each)) for each in enumerate(streams)]
        self._queue: asyncio.Queue[tuple[int, Event] | Exception] = asyncio.Queue()
        self._early: list[tuple[int, Event]] = []  # came while another choice had yet to start
        self._watcher = asyncio.create_task(self._close_on_disconnect())
        self._break_silence()

    @classmethod
    async def start(cls, http: HttpRequest, requests: Sequence[Request]) -> Self:
        """Returns once the engine has accepted every request, so a refusal precedes any stream."""
        requests = [replace(request, is_owner=is_owner(http)) for request in requests]
        self = cls(http, await run_in_threadpool(open_streams, engine_of(http), requests))
        started: dict[int, Started] = {}
        while len(started) < len(requests):
            index, event = await self._next()
            if isinstance(event, Started):
                started[index] = event
            else:
                self._early.append((index, event))
        self.started = [started[index] for index in range(len(requests))]
        warn(*(text for each in self.started for text in each.warnings))
        return self

    async def events(self) -> AsyncIterator[tuple[int, Event | Silence]]:
        """What follows `Started`. A `Silence` carries the index of a choice that is under way."""
        early = iter(self._early)
        running = set(range(len(self.started)))
        while running:
            try:
                async with asyncio.timeout_at(self._silent_at):
                    index, event = next(early, None) or await self._next()
            except TimeoutError:
                self._break_silence()
                yield min(running), Silence()
                continue
            if isinstance(event, Finished):
                running.remove(index)
                note(self.http, summary(self.started[index], event))
            yield index, event

    async def replies(self) -> list[Reply]:
        events: list[list[Event]] = [[started] for started in self.started]
        async for index, event in self.events():
            if not isinstance(event, Silence):
                events[index].append(event)
        return [gather(own) for own in events]

    def stream(self, frames: AsyncIterator[Frame], on_error: OnError = None) -> Response:
        async def watched() -> AsyncIterator[Frame]:
            async for frame in frames:
                self._break_silence()
                yield frame

        return streamed(self.http, watched(), on_error)

    async def _next(self) -> tuple[int, Event]:
        item = await self._queue.get()
        if isinstance(item, Exception):
            raise item
        return item

    async def _pump(self, index: int, stream: Stream) -> None:
        try:
            with ReplyWatch(meters_of(self.http), self.http.scope[ARRIVAL]) as watch:
                async for event in stream:
                    watch.see(event)
                    self._queue.put_nowait((index, event))
        except Exception as error:
            self._queue.put_nowait(error)

    async def _close_on_disconnect(self) -> None:
        """ASGI reports a finished response as a disconnect too, so every way out ends here."""
        try:
            await until_hang_up(self.http)
        finally:
            self._queue.put_nowait(ClientDisconnect())
            for pump, stream in zip(self._pumps, self._streams, strict=True):
                pump.cancel()
                stream.close()

    def _break_silence(self) -> None:
        self._silent_at = asyncio.get_running_loop().time() + KEEP_ALIVE_SECONDS
