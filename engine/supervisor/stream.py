"""A request's events, for a thread or a coroutine to read."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Generic, Self, TypeVar

from keepwarm.engine.types.errors import EngineError, WorkerError
from keepwarm.engine.types.events import (
    ContentDelta,
    Event,
    Finished,
    Logprob,
    ReasoningDelta,
    Reply,
    Started,
    ToolCallDelta,
)
from keepwarm.engine.types.request import Message, ToolCall

Item = TypeVar("Item")


class Inbox(Generic[Item]):
    """An unbounded queue, so that a slow consumer never blocks the worker or other requests."""

    def __init__(self, cancel: Callable[[], None]) -> None:
        self._cancel = cancel
        self._items: deque[Item | EngineError] = deque()
        self._ended = False
        self._changed = threading.Condition()
        self._wake: Callable[[], object] | None = None

    def deliver(self, item: Item | EngineError | None, last: bool) -> None:
        with self._changed:
            if item is not None and not self._ended:
                self._items.append(item)
            self._ended |= last
            self._changed.notify_all()
            wake, self._wake = self._wake, None
        if wake:
            with suppress(RuntimeError):  # its event loop has closed
                wake()

    def close(self) -> None:
        """Stop the work, if it is still going on."""
        if not self._ended:
            self.deliver(None, last=True)
            self._cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._ended)
        return self._take(StopIteration)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        import asyncio  # slow to import, and workers have no use for it

        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        with self._changed:
            if empty := not (self._items or self._ended):
                self._wake = lambda: loop.call_soon_threadsafe(arrived.set)
        if empty:
            await arrived.wait()
        return self._take(StopAsyncIteration)

    def _take(self, end: type[Exception]) -> Item:
        if not self._items:
            raise end
        if isinstance(item := self._items.popleft(), EngineError):
            raise item
        return item


Stream = Inbox[Event]


def gather(events: Iterable[Event]) -> Reply:
    """Collect a whole stream into one reply."""
    started = finished = None
    content: list[str] = []
    reasoning: list[str] = []
    calls: dict[tuple[str, str], list[str]] = {}
    logprobs: list[Logprob] = []
    for event in events:
        match event:
            case Started():
                started = event
            case ContentDelta(text):
                content.append(text)
            case ReasoningDelta(text):
                reasoning.append(text)
            case ToolCallDelta(_, call_id, name, arguments):
                calls.setdefault((call_id, name), []).append(arguments)
            case Logprob():
                logprobs.append(event)
            case Finished():
                finished = event
    if started is None or finished is None:
        raise WorkerError("The request was cancelled before its reply was finished.")
    tool_calls = tuple(ToolCall(*call, "".join(parts)) for call, parts in calls.items())
    message = Message("assistant", "".join(content), "".join(reasoning), tool_calls)
    return Reply(started, message, tuple(logprobs), finished)
