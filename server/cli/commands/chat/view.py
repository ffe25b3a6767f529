"""A reply as it comes: a status line until the answer, the answer, and a line of statistics."""

import sys
import threading
import time
from contextlib import suppress
from typing import NamedTuple, Self

from keepwarm.engine import (
    ContentDelta,
    Event,
    Finished,
    ModelStatus,
    Progress,
    ReasoningDelta,
    Started,
    Statistics,
)
from keepwarm.server.cli.client.owner import Owner
from keepwarm.server.cli.commands.chat import screen
from keepwarm.server.cli.commands.chat.wrapping import Wrapper
from keepwarm.server.cli.common import CommandError

GLANCE_EVERY = 0.25  # seconds
WAITING, THINKING = "Waiting for the model", "Thinking: "


class Display(NamedTuple):
    wraps: bool = True
    timings: bool = False


class ReplyView:
    def __init__(self, host: Owner, model: str, display: Display) -> None:
        self.content = self.reasoning = ""
        self._host, self._model = host, model
        self._asked_at, self._first_token_at = time.monotonic(), 0.0
        self._finished: Finished | None = None
        self._dropped = 0
        self._wrapper = Wrapper(screen.width()) if display.wraps and sys.stdout.isatty() else None
        self._timings = display.timings
        self._loaded, self._loading_line = threading.Event(), threading.Lock()

    def __enter__(self) -> Self:
        if screen.takes_codes():
            threading.Thread(target=self._watch_load, daemon=True).start()
        return self

    def show(self, event: Event) -> None:
        self._stop_watching()
        match event:
            case Started(dropped_messages=dropped):
                self._dropped = dropped
                screen.status(WAITING)
            case Progress(done, _, total):
                screen.status(f"Reading: {done} of {total} tokens")
            case ReasoningDelta(text):
                self._first_token_at = self._first_token_at or time.monotonic()
                self.reasoning += text
                if not self.content:
                    room = max(1, screen.width() - len(THINKING) - 1)
                    screen.status(THINKING + self.reasoning[-room:])
            case ContentDelta(text) if text:
                if not self.content:
                    self._fold()
                self._first_token_at = self._first_token_at or time.monotonic()
                self.content += text
                screen.answer(self._wrapper.feed(text) if self._wrapper else text)
            case Finished():
                self._finished = event

    def __exit__(self, *_: object) -> None:
        self._stop_watching()
        if not self.content:
            self._fold()
        elif not self.content.endswith("\n"):
            screen.answer(self._wrapper.feed("\n") if self._wrapper else "\n")
        if self._dropped:
            screen.warn(f"The oldest {self._dropped} messages no longer fit in the context.")
        if self._finished:
            self._report(self._finished)

    def _fold(self) -> None:
        screen.status("")
        if self.reasoning:
            screen.note(f"Thought for {time.monotonic() - self._first_token_at:.1f} s")

    def _report(self, finished: Finished) -> None:
        waited = (self._first_token_at or time.monotonic()) - self._asked_at
        if self._timings:
            print(screen.dimmed(statistics_line(finished.statistics, waited)), file=sys.stderr)
        if finished.reason == "length":
            screen.warn("The reply was cut short by --max-tokens or by the end of the context.")
        if failure := finished.statistics.cache_reason.partition("not saved: ")[2]:
            screen.warn(f"This turn's KV was not saved: {failure}")

    def _watch_load(self) -> None:
        """No event comes before the model is ready, so this has to ask."""
        with suppress(CommandError):  # the request will report the same error
            while not self._loaded.wait(GLANCE_EVERY):
                own = [model for model in self._host.loaded() if model.info.id == self._model]
                with self._loading_line:
                    if own and not self._loaded.is_set():
                        screen.status(load_line(own[0]))

    def _stop_watching(self) -> None:
        with self._loading_line:
            self._loaded.set()


def load_line(model: ModelStatus) -> str:
    if model.state == "ready":
        return WAITING
    stage = f"{model.progress:.0%}" if model.state == "weights" else model.state
    return f"Loading ({stage}) {model.info.id}"


def statistics_line(counts: Statistics, waited: float) -> str:
    source = f" ({counts.cache_source})" if counts.cached_tokens else ""
    rate = f" at {counts.decode_steps / counts.decode_seconds:.1f}/s" if counts.decode_steps else ""
    return (
        f"{counts.cached_tokens} cached{source}, {counts.prompt_tokens - counts.cached_tokens} read"
        f" \N{MIDDLE DOT} first token {waited:.2f} s"
        f" \N{MIDDLE DOT} {counts.completion_tokens} tokens{rate}"
    )
