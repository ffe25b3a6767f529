"""One line a request. Routes add what they know with `note`, which is never prompt text."""

import logging
import re
import time
from collections.abc import Callable

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

logger = logging.getLogger(__name__)

NOTES, ARRIVAL = "keepwarm.notes", "keepwarm.arrival"
ROUTINE = ("/health", "/metrics", "/page/")  # their lines would bury everything else
LONGEST_PART = 300
# A stored response's id, or the key from a link whose # a terminal has escaped.
SECRET = re.compile(r"(?<=resp_[0-9a-f]{6})[0-9a-f]+|(?<=key=).+")

# Hears each request's status, which is None after a hang-up, and its seconds.
OnEnd = Callable[[Scope, int | None, float], None]


def note(http: Request, remark: str) -> None:
    http.scope[NOTES].append(remark)


class RequestLog:
    def __init__(self, app: ASGIApp, on_end: OnEnd = lambda *_: None) -> None:
        self.app = app
        self.on_end = on_end

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        status, answered, hung_up = 500, False, False
        began = scope[ARRIVAL] = time.perf_counter()
        notes = scope[NOTES] = []

        async def receive_and_watch() -> Message:
            nonlocal hung_up
            message = await receive()
            hung_up |= message["type"] == "http.disconnect" and not answered
            return message

        async def send_and_watch(message: Message) -> None:
            nonlocal status, answered
            status = message.get("status", status)
            answered = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        try:
            return await self.app(scope, receive_and_watch, send_and_watch)
        finally:
            seconds = time.perf_counter() - began
            self.on_end(scope, None if hung_up else status, seconds)
            outcome = f"{'hung up' if hung_up else status} in {seconds:.2f} s"
            request = f"{scope['method']} {printable(SECRET.sub('...', scope['path']))}"
            line = "; ".join([f"{request} {outcome}", *map(printable, notes)])
            routine = scope["path"].startswith(ROUTINE) and status < 400
            logger.log(logging.DEBUG if routine else logging.INFO, "%s", line)


def printable(text: str) -> str:
    """A client's text can neither forge a line nor drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:LONGEST_PART])
