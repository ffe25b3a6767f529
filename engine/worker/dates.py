"""The date, for a template that prints it.

A chat is always rendered with the time at which it began, so that it stays cached. On a later day
the new date goes before the newest message, and stays there. The session's metadata has both.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from itertools import takewhile
from typing import NamedTuple

import xxhash

from keepwarm.engine.ipc.quota import Dated, Tag
from keepwarm.engine.runtimes.protocol import Prompt, Runtime
from keepwarm.engine.sessions.cache.identity import reply_key
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.sessions.format.metadata import read_metadata
from keepwarm.engine.types.request import Message, Request
from keepwarm.engine.worker.loose.transcript import Turn

# Without the second sentence, a small model goes back to the template's date more often.
NOTE = "[Update: Today's date is now {0.day} {0:%B %Y}. Any earlier date is in the past.]\n"
MOST_NOTES = 60  # Then the chat begins afresh, before its first ones drop out of the metadata.


class DatedPrompt(NamedTuple):
    prompt: Prompt
    request: Request  # with the later dates in its messages
    began: int  # the time that the template saw
    remember: Callable[[Message], None] = lambda _: None  # given the reply, once it is stored


class Dates:
    def __init__(self, runtime: Runtime, store: Store) -> None:
        self._runtime, self._store = runtime, store

    def prepare(self, request: Request, session: Tag | None) -> DatedPrompt:
        now, media = int(time.time()), self._store.media(session)
        if not (self._runtime.reads_clock and session and request.messages):
            return DatedPrompt(self._runtime.prepare(request, now, media), request, now)

        recorded, keys = self._recorded(session), dict(places_for_dates(request.messages))
        names = names_of(request.messages, keys)
        began = next((recorded[name] for name in names if name in recorded), now)
        notes: dict[int, date] = {}
        if self._shows_another_time(request, began, now):
            notes = notes_of(keys, recorded, date.fromtimestamp(began), date.fromtimestamp(now))
        if len(notes) > MOST_NOTES:
            began, notes = now, {}

        told = with_notes(request, notes)
        prompt = self._runtime.prepare(told, began, media)
        # Truncation may have taken today's date along with the oldest turns.
        if notes and prompt.dropped_messages and max(notes) <= prompt.dropped_messages + 1:
            told = with_notes(request, notes := notes | {max(keys): date.fromtimestamp(now)})
            prompt = self._runtime.prepare(told, began, media)
        # This goes at once, so that the next request finds it however soon it comes.
        if is_news := bool(notes) and max(notes) == max(keys):
            self._record(session, keys[max(keys)], now)

        def remember(reply: Message) -> None:
            name = names[0] if names else reply_key([reply])
            if is_news or recorded.get(name or "") != began:  # The oldest records are dropped.
                self._record(session, name, began)

        return DatedPrompt(prompt, told, began, remember)

    def _shows_another_time(self, request: Request, began: int, now: int) -> bool:
        """A template may print no date under a system prompt, or take the client's."""
        if date.fromtimestamp(began) == date.fromtimestamp(now):
            return False
        opening = takewhile(lambda message: message.role != "assistant", request.messages)
        messages = [replace(message, media=()) for message in opening] or [Message("user", "?")]
        start = replace(request, messages=messages, continue_final_message=False)
        return self._runtime.render(start, began) != self._runtime.render(start, now)

    def _recorded(self, session: Tag) -> Mapping[str, int]:
        with suppress(OSError):
            if metadata := read_metadata(self._store.catalog.folder, session.id):
                return metadata.dates
        return {}

    def _record(self, session: Tag, key: str | None, now: int) -> None:
        if key:
            self._store.quota.tell(Dated(session.id, key, now))


def places_for_dates(messages: Sequence[Message]) -> Iterator[tuple[int, str]]:
    """Each message from a user or a tool, and the digest of the chat up to it."""
    digest = xxhash.xxh3_64()
    for index, message in enumerate(messages):
        if message.role in ("user", "tool"):
            digest.update(Turn.of(message).digest.encode())
            yield index, digest.hexdigest()


def names_of(messages: Sequence[Message], keys: Mapping[int, str]) -> list[str]:
    """What a chat's first day may be recorded under. Many share their first reply, so once it has
    a message after that, it is named for the message.
    """
    if not (reply := reply_key(messages)):
        return []
    first = next(index for index, message in enumerate(messages) if message.role == "assistant")
    return [*[f"{reply[:4]}{key}" for index, key in keys.items() if index > first][:1], reply]


def notes_of(
    keys: Mapping[int, str], recorded: Mapping[str, int], began: date, today: date
) -> dict[int, date]:
    """By message. The last date that the model is told is always today's."""
    days = {i: date.fromtimestamp(recorded[key]) for i, key in keys.items() if key in recorded}
    notes = {index: day for index, day in days.items() if day > began}
    if keys and [began, *notes.values()][-1] != today:
        notes[max(keys)] = today
    return notes


def with_notes(request: Request, notes: Mapping[int, date]) -> Request:
    messages = list(request.messages)
    for index, day in notes.items():
        messages[index] = messages[index].preceded_by(NOTE.format(day))
    return replace(request, messages=messages)
