"""From a request to the messages that the model gets, and what its reply says about that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.runtimes.truncation import is_nearly_full
from keepwarm.engine.types.errors import ContextLengthError
from keepwarm.engine.types.request import Message, Request
from keepwarm.engine.worker.loose.overlap import Overlap, best_of, continued, overlap_of, supersedes
from keepwarm.engine.worker.loose.transcript import Transcript
from keepwarm.engine.worker.loose.transcripts import Transcripts

GAVE_HIDDEN = "The model also got earlier turns that the client has dropped (reuse is loose)."
GAVE_NOTE = "The model got the system prompt as it first was, and the new time (reuse is loose)."
REPLY_SHARE = 4  # hidden turns leave up to a quarter of the context to the reply


@dataclass(frozen=True)
class Continuation:
    transcript: Transcript
    earlier: Transcript | None = None
    remark: str = ""  # for `cache.reason`
    is_needless_miss: bool = False  # an exact request's

    @property
    def warnings(self) -> list[str]:
        return [GAVE_HIDDEN] * bool(self.transcript.hidden) + [GAVE_NOTE] * bool(
            self.transcript.changing
        )

    def after_cut(self) -> Sequence[Message] | None:
        transcript = self.transcript
        return transcript.without_first(transcript.cut).messages() if transcript.cut else None


@dataclass
class Continuations:
    transcripts: Transcripts
    fingerprint: str
    context: int
    count: Callable[[Request], int]
    is_stored: Callable[[Tag], bool]

    def of(self, request: Request, session: Tag) -> Continuation:
        sent = Transcript.of(request, session, self.fingerprint)
        similar = self.transcripts.like(sent)
        if not (overlap := best_of([o for each in similar if (o := overlap_of(each, sent))])):
            return Continuation(sent, next((t for t in similar if supersedes(sent, t)), None))
        joined = continued(overlap, sent)
        if not (joined.is_as_sent or self.is_stored(joined.session)):  # evicted, or deleted
            return Continuation(sent, overlap.earlier)
        if sent.is_loose:
            return self._fitted(request, sent, joined, overlap.earlier)
        sent = replace(sent, opening=max(0, joined.opening - joined.hidden))
        return Continuation(sent, overlap.earlier, advice(overlap), bool(advice(overlap)))

    def _fitted(
        self, request: Request, sent: Transcript, joined: Transcript, earlier: Transcript
    ) -> Continuation:
        most = self.context // REPLY_SHARE
        limit = self.context - min(most, most if request.max_tokens is None else request.max_tokens)
        before = joined.hidden
        while joined.hidden and (length := self._length(request, joined)) >= limit:
            joined = joined.without_first(joined.cut or joined.hidden)
        if joined.changing and not joined.hidden:
            joined = self._with_room(request, sent, joined, limit)
        if joined.hidden and not joined.cut and is_nearly_full(request.messages, length, limit):
            joined = replace(joined, cut=joined.hidden)
        remarks = {
            f"loose: the model also got the {joined.hidden} messages before these": joined.hidden,
            f"loose: {before - joined.hidden} messages that the client had dropped were cut, "
            "as the context is full": before > joined.hidden,
            "loose: the system prompt is as it first was, and the model was told the new time "
            "in the chat": joined.changing,
        }
        return Continuation(joined, earlier, "; ".join(text for text in remarks if remarks[text]))

    def _with_room(
        self, request: Request, sent: Transcript, joined: Transcript, limit: int
    ) -> Transcript:
        """The notes of the time must not fill the context, nor be lost to truncation."""
        if (length := self._length(request, joined)) < limit:
            return joined
        as_sent = self._length(request, sent)
        if request.truncate and as_sent >= limit:
            return joined.told(joined.last_note)
        if request.truncate or self.context - length <= (self.context - as_sent) / 2:
            return replace(sent, session=joined.session, opening=joined.opening)
        return joined

    def _length(self, request: Request, transcript: Transcript) -> int:
        try:
            return self.count(replace(request, messages=transcript.messages()))
        except ContextLengthError:
            return self.context


def advice(overlap: Overlap) -> str:
    causes = {
        "the client dropped its oldest messages": overlap.hidden,
        "a time in the system prompt changed": overlap.changed and len(overlap.notes) > 0,
    }
    found = " and ".join(cause for cause, holds in causes.items() if holds)
    return found and f"{found}, so reuse = loose would have kept the cache"
