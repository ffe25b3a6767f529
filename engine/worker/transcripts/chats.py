"""A chat's way to its prompt: continued, told what is new, and fitted into the context."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.runtimes.protocol import Prompt, Runtime
from keepwarm.engine.runtimes.truncation import (
    cut_at,
    is_nearly_full,
    room_for_reply,
)
from keepwarm.engine.sessions.cache.identity import session_of
from keepwarm.engine.sessions.cache.store import Store
from keepwarm.engine.sessions.format.metadata import metadata_path
from keepwarm.engine.types.errors import ContextLengthError
from keepwarm.engine.types.request import Message, Request
from keepwarm.engine.worker.scheduler.request import Conversation
from keepwarm.engine.worker.transcripts import migration, notes, remarks
from keepwarm.engine.worker.transcripts.continuation import (
    Continuation,
    as_given,
    continuation_of,
    has_only_sent_text,
)
from keepwarm.engine.worker.transcripts.folder import Transcripts
from keepwarm.engine.worker.transcripts.transcript import Transcript

REPLY_SHARE = 4  # hidden turns leave up to a quarter of the context to the reply


class Prepared(NamedTuple):
    prompt: Prompt
    session: Tag | None
    conversation: Conversation


class Chats:
    def __init__(self, runtime: Runtime, store: Store) -> None:
        self._runtime, self._store = runtime, store
        self._fingerprint = runtime.kv_cache.spec.fingerprint
        self.transcripts = Transcripts(store.state, store.quota)

    def prepare(self, request: Request, session: Tag, now: int) -> Prepared:
        sent = Transcript.of(request, session, self._fingerprint, now)
        found, joined, telling = self._look_up(request, sent, now)
        transcript, prompt = telling.fitted(joined, sent)

        warnings = [*remarks.warnings(transcript, sent), *prompt.warnings]
        conversation = Conversation(
            remarks.change(found, transcript, request, prompt),
            remarks.remark(transcript, joined.hidden - transcript.hidden),
            found.loose_would_help,
            telling.after_cut(transcript, prompt),
            lambda reply: self.transcripts.keep(transcript.for_keeping(reply), found.replaces),
        )
        return Prepared(replace(prompt, warnings=warnings), transcript.session, conversation)

    def foresee(self, request: Request, now: int, *, to_show: bool) -> tuple[Request, int]:
        """What `prepare` would render, and the time that the template would see. Nothing is kept.

        Only the owner is shown stored text, so another may be shown just what it has sent.
        """
        sent = Transcript.of(
            request, session_of(request, self._fingerprint), self._fingerprint, now
        )
        _, joined, telling = self._look_up(request, sent, now)
        transcript = telling.foreseen(joined, sent)
        if to_show and not request.is_owner and not has_only_sent_text(transcript, sent):
            return request, now
        return as_given(request, transcript), transcript.began

    def _look_up(
        self, request: Request, sent: Transcript, now: int
    ) -> tuple[Continuation, Transcript, "Telling"]:
        similar = self.transcripts.like(sent, migration.first_scope(request, self._fingerprint))
        found = continuation_of(request, sent, similar, self._is_stored)
        joined = self._opened(request, found, now)
        today = date.fromtimestamp(now) if self._may_tell_date(request, joined.began, now) else None
        return found, joined, Telling(self._runtime, self._store, request, today)

    def _opened(self, request: Request, found: Continuation, now: int) -> Transcript:
        transcript, folder = found.transcript, self._store.catalog.folder
        if not found.keeps_text:
            unnoted = replace(transcript, turns=[replace(t, note="") for t in transcript.turns])
            session = session_of(as_given(request, unnoted), self._fingerprint)
            transcript = replace(transcript, session=session)
        is_free = request.tools and request.reuse != "exact" and not found.is_continued
        if is_free and (other := self.transcripts.with_same_tools(transcript)):
            transcript = replace(transcript, tools=other.tools)
        if self._runtime.reads_clock and (
            transcript.began == migration.UNRECORDED or not found.is_continued
        ):
            began = migration.recorded_beginning(folder, transcript.session, request.messages)
            return replace(transcript, began=began or now)
        return transcript

    def _may_tell_date(self, request: Request, began: int, now: int) -> bool:
        """A template may print no date under a system prompt, or take the client's."""
        if not self._runtime.reads_clock or date.fromtimestamp(began) == date.fromtimestamp(now):
            return self._runtime.reads_clock
        opening = takewhile(lambda message: message.role != "assistant", request.messages)
        messages = [replace(message, media=()) for message in opening] or [Message("user", "?")]
        start = replace(request, messages=messages, continue_final_message=False)
        return self._runtime.render(start, began) != self._runtime.render(start, now)

    def _is_stored(self, transcript: Transcript) -> bool:
        path = metadata_path(self._store.catalog.folder, transcript.session.id)
        return os.path.exists(path)  # noqa: PTH110 - never raises


class Telling:
    """Renders transcripts for one request."""

    def __init__(
        self, runtime: Runtime, store: Store, request: Request, today: date | None
    ) -> None:
        self._runtime, self._store, self._request, self._today = runtime, store, request, today
        most, wanted = runtime.context // REPLY_SHARE, request.max_tokens
        self._limit = runtime.context - min(most, most if wanted is None else wanted)

    def fitted(self, joined: Transcript, sent: Transcript) -> tuple[Transcript, Prompt]:
        """What is kept or told must not fill the context, nor be lost to truncation."""
        request, context = self._request, self._runtime.context
        transcript = self._within_limit(self._told(joined))
        sent = replace(sent, session=joined.session, opening=transcript.opening)
        if not self._may_have_grown(transcript):
            return transcript, self._prepare(transcript)
        prompt = None
        with suppress(ContextLengthError):
            prompt = self._prepare(transcript)
            if not prompt.dropped_messages and len(prompt.tokens) < self._limit:
                return transcript, prompt

        as_sent = self._length(sent)
        if prompt and prompt.dropped_messages:
            if as_sent > context - room_for_reply(request, context):
                return self._retold(transcript, prompt)
        elif prompt and 2 * (context - len(prompt.tokens)) > context - as_sent:
            return transcript, prompt
        return sent, self._prepare(sent)

    def foreseen(self, joined: Transcript, sent: Transcript) -> Transcript:
        """That of `fitted`, also for a request that is too long to be answered."""
        if not self._may_have_grown(transcript := self._told(joined)):
            return transcript
        with suppress(ContextLengthError):
            return self.fitted(joined, sent)[0]
        return sent

    def after_cut(self, transcript: Transcript, prompt: Prompt) -> Callable[[], Prompt] | None:
        """It renders the turns that will soon be left."""
        if not (prompt.next_cut or transcript.cut):
            return None
        if not prompt.next_cut:
            transcript = self._told(transcript.without_first(transcript.cut))
        return partial(self._prepare, transcript, prompt.next_cut)

    def _may_have_grown(self, transcript: Transcript) -> bool:
        return self._request.reuse == "loose" or any(turn.note for turn in transcript.turns)

    def _within_limit(self, transcript: Transcript) -> Transcript:
        while transcript.hidden and (length := self._length(transcript)) >= self._limit:
            transcript = self._told(transcript.without_first(transcript.cut or transcript.hidden))
        is_free = transcript.hidden and not transcript.cut
        if is_free and is_nearly_full(self._request.messages, length, self._limit):
            return replace(transcript, cut=transcript.hidden)
        return transcript

    def _retold(self, transcript: Transcript, prompt: Prompt) -> tuple[Transcript, Prompt]:
        """What was in the turns that truncation has taken. It may have kept a question of them."""
        while (again := self._told(transcript, prompt.dropped_messages + 1)) != transcript:
            dropped, transcript, prompt = prompt.dropped_messages, again, self._prepare(again)
            if prompt.dropped_messages <= dropped:
                break
        return transcript, prompt

    def _told(self, transcript: Transcript, start: int = 0) -> Transcript:
        return notes.told(transcript, notes.facts_of(self._request, transcript, self._today), start)

    def _prepare(self, transcript: Transcript, first: int = 0) -> Prompt:
        given = as_given(self._request, transcript)
        given = replace(given, messages=cut_at(given.messages, first))
        return self._runtime.prepare(given, transcript.began, self._store.media(transcript.session))

    def _length(self, transcript: Transcript) -> int:
        given = replace(as_given(self._request, transcript), lora=())
        try:
            return self._runtime.count(given, transcript.began)
        except ContextLengthError:
            return self._runtime.context
