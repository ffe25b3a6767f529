"""From sampled tokens to deltas: whole characters, then the parser, then the stop strings."""

import codecs
import os
import time
from collections.abc import Iterator, Sequence
from itertools import accumulate

from keepwarm.engine.runtimes.protocol import Parsed, Parser
from keepwarm.engine.types.events import ContentDelta, Delta, ReasoningDelta, ToolCallDelta
from keepwarm.engine.types.request import Message, ToolCall
from keepwarm.engine.worker.scheduler.output.stops import StopFilter

NO_TOKEN = -1
# The parser reads the whole reply each time. Resting it keeps its share of the time fixed.
PARSER_REST = 20
# It is also asked at once when the raw text has a stop string, which may lie in the reasoning.
STOP_PATIENCE = 8  # tokens for which it may hold text back
STOP_READINGS = 32  # times that it may read each token for this


class ReplyWriter:
    def __init__(self, parser: Parser | None, stops: Sequence[str]) -> None:
        self._parser = parser
        self._filter = StopFilter(stops)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pieces: list[tuple[str, int]] = []
        self._parsed_pieces = 0
        self._rest_until = 0.0
        self._tail, self._longest_stop = "", max(map(len, stops), default=0)
        self._suspect_until = self._read_for_stops = 0  # in pieces
        # A continued message starts with text that the client has already.
        self._given = (parser and parser.parse([], last=False)) or Parsed()
        self._reasoning, self._content = self._given.reasoning, self._given.content
        self._calls: list[ToolCall] = []
        self._sent = [self._content]

    @property
    def stop(self) -> str | None:
        return self._filter.found

    @property
    def has_stops(self) -> bool:
        return bool(self._filter.stops)

    @property
    def message(self) -> Message:
        return Message("assistant", "".join(self._sent), self._reasoning, tuple(self._calls))

    @property
    def reasoning_tokens(self) -> int:
        end = self._end_of(self._reasoning.removeprefix(self._given.reasoning), 0)
        starts = accumulate((len(text) for text, _ in self._pieces), initial=0)
        return sum(start < end for start in starts)

    def push(self, piece: bytes, token: int) -> list[Delta]:
        text = self._decoder.decode(piece)
        self._pieces.append((text, token if text.encode() == piece else NO_TOKEN))
        if self._parser is None:
            return list(self._say(text))
        if self._filter.stops and self._may_have_stopped(text):
            self._read_for_stops += len(self._pieces)
            return list(self._parse(self._parser, last=False))
        return []

    def catch_up(self) -> list[Delta]:
        """Other parsing can wait until the text is about to be sent."""
        behind = self._parsed_pieces < len(self._pieces) and time.monotonic() >= self._rest_until
        return list(self._parse(self._parser, last=False)) if self._parser and behind else []

    def finish(self) -> list[Delta]:
        """Half a character is left out, so that a reply that goes on from here can write it."""
        if self.stop:
            return []
        deltas = list(self._parse(self._parser, last=True)) if self._parser else []
        if held := self._filter.flush():
            self._sent.append(held)
            deltas.append(ContentDelta(held))
        return deltas

    def _may_have_stopped(self, text: str) -> bool:
        count, recent = len(self._pieces), self._tail + text
        self._tail = recent[-self._longest_stop :]
        stops = self._filter.stops if text else ()
        if any(stop in recent[1 - len(text) - len(stop) :] for stop in stops):
            self._suspect_until = count + STOP_PATIENCE
        return count <= self._suspect_until and self._read_for_stops <= STOP_READINGS * count

    def _parse(self, parser: Parser, last: bool) -> Iterator[Delta]:
        began = time.thread_time()
        parsed = parser.parse(self._pieces[self._parsed_pieces :], last)
        self._parsed_pieces = len(self._pieces)
        self._rest_until = time.monotonic() + PARSER_REST * (time.thread_time() - began)
        if parsed and self._extends(parsed):
            yield from self._difference(parsed, last)
        elif last or parsed is None:
            self._parser = None
            yield from self._say(self._unparsed())

    def _extends(self, parsed: Parsed) -> bool:
        """What has been sent cannot be taken back, though the parser may trim its end."""
        pairs = (parsed.reasoning, self._reasoning), (parsed.content, self._content)
        return all(now.startswith(sent.rstrip()) for now, sent in pairs)

    def _difference(self, parsed: Parsed, last: bool) -> Iterator[Delta]:
        if more := parsed.reasoning[len(self._reasoning) :]:
            self._reasoning += more
            yield ReasoningDelta(more)
        more = parsed.content[len(self._content) :]
        self._content += more
        yield from self._say(more)
        for index, (name, arguments) in enumerate(parsed.calls):
            is_new = index == len(self._calls)
            # A name may still be growing until its arguments begin.
            if self.stop or (is_new and not (name and (arguments or last))):
                break
            if is_new:
                self._calls.append(ToolCall(f"call_{os.urandom(12).hex()}", name, ""))
            call = self._calls[index]
            if (more := arguments[len(call.arguments) :]) or is_new:
                self._calls[index] = ToolCall(call.id, call.name, call.arguments + more)
                yield ToolCallDelta(index, call.id, call.name, more)

    def _unparsed(self) -> str:
        """The text after all that the parser did make sense of."""
        end = self._end_of(self._reasoning.removeprefix(self._given.reasoning), 0)
        end = self._end_of(self._content.removeprefix(self._given.content), end)
        return "" if self._calls else self._text()[end:]

    def _end_of(self, part: str, after: int) -> int:
        start = self._text().find(part, after)
        return after if start < 0 else start + len(part)

    def _text(self) -> str:
        return "".join(text for text, _ in self._pieces)

    def _say(self, text: str) -> Iterator[Delta]:
        if text := self._filter.push(text):
            self._sent.append(text)
            yield ContentDelta(text)
