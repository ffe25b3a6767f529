"""Events on their way up. When tokens come fast they go in batches, to spare the receiver."""

import time
from collections.abc import Callable, Iterable

from keepwarm.engine.ipc.messages import Answer
from keepwarm.engine.types.events import ContentDelta, ReasoningDelta
from keepwarm.engine.worker.scheduler.request import Job

Batch = list[tuple[int, Answer]]  # by request id
LONGEST_DELAY = 0.025  # seconds


class Outbox:
    def __init__(self, send: Callable[[Batch], None]) -> None:
        self._send = send
        self._events: dict[int, list[Answer]] = {}
        self._sent_at = 0.0

    def post(self, job: Job, events: Iterable[Answer]) -> None:
        if job.handle is None:
            return
        for event in events:
            held = self._events.setdefault(job.handle.id, [])
            last = held[-1] if held else None
            if isinstance(event, ContentDelta | ReasoningDelta) and isinstance(last, type(event)):
                held[-1] = type(event)(last.text + event.text)
            else:
                held.append(event)

    def can_wait(self, seconds: float) -> bool:
        return time.monotonic() + seconds - self._sent_at < LONGEST_DELAY

    def flush(self) -> None:
        if self._events:
            self._send([(handle, e) for handle, events in self._events.items() for e in events])
            self._events, self._sent_at = {}, time.monotonic()
