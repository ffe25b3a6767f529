"""One request, or one read-ahead, on its way through the scheduler."""

import time
from collections.abc import Callable
from ctypes import c_bool
from dataclasses import dataclass, field

from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.runtimes.inputs import PLAIN, Inputs
from keepwarm.engine.runtimes.protocol import Prompt
from keepwarm.engine.types.events import Event, Finished, FinishReason, Logprob, Statistics
from keepwarm.engine.types.request import Message, Request
from keepwarm.engine.types.status import RequestStatus
from keepwarm.engine.worker.scheduler.drafts import Drafter
from keepwarm.engine.worker.scheduler.explain import Reuse
from keepwarm.engine.worker.scheduler.reply import ReplyWriter


@dataclass(eq=False)
class RequestHandle:
    """Exists from the moment a request arrives, so that it can be cancelled at any stage."""

    id: int
    flag: c_bool = field(default_factory=c_bool)  # which native code can watch

    @property
    def cancelled(self) -> bool:
        return self.flag.value

    @cancelled.setter
    def cancelled(self, value: bool) -> None:
        self.flag.value = value


@dataclass(eq=False)
class Job:
    """Whatever of `tokens` its sequence lacks is still to be decoded, be it prompt or reply."""

    handle: RequestHandle | None  # None: a read-ahead, for which nobody waits
    request: Request
    prompt: Prompt
    session: Tag | None
    limit: int  # of tokens to generate
    now: int = 0  # the time that its template saw
    on_stored: list[Callable[[Message], None]] = field(default_factory=list)
    remark: str = ""  # on how its messages were reused
    is_needless_miss: bool = False
    after_cut: Callable[[], Prompt] | None = None  # its prompt without the turns that soon will go

    tokens: list[int] = field(init=False)
    inputs: Inputs = PLAIN  # known once it has started
    encoded: dict[str, int] = field(default_factory=dict)  # the rows of chunks that were not stored
    shown: int = 0  # how far its client has been told that it has got
    stepped_at: int = 0  # the number of its last step
    generated: int = 0
    scored: int = 0  # tokens of the prompt whose log probabilities have been sent
    drafted: int = 0
    accepted: int = 0  # of those drafted
    reuse: Reuse | None = None  # of its first admission
    reused: bool = False  # it goes on from tokens of its own session
    checkpoints: list[int] = field(default_factory=list)  # positions yet to be reached
    before_reply: int = 0  # where a regenerated reply would start
    ending: tuple[FinishReason, float] | None = None  # and when
    has_ended: bool = False  # or is paused: it only waits for its save
    arrival: int = 0  # its number
    is_twin: bool = False  # another job had the same prompt when it came
    has_overtaken: bool = False
    was_displaced: bool = False
    displaced_at: float = 0
    safe_until: float = 0  # from being displaced again
    is_deleted: bool = False  # its session, since it began
    came_at: float = field(default_factory=time.monotonic)
    admitted_at: float = 0
    first_token_at: float = 0
    saved_at: float = 0
    drafter: Drafter = field(default_factory=Drafter)

    def __post_init__(self) -> None:
        self.tokens = list(self.prompt.tokens)
        self.reply = ReplyWriter(self.prompt.parser, [*self.request.stop, *self.prompt.stops])

    @property
    def cancelled(self) -> bool:
        return self.handle is not None and self.handle.cancelled

    @property
    def may_be_aligned(self) -> bool:
        """Until it has begun, and unless the client gave token ids."""
        is_text = self.request.prompt is None or isinstance(self.request.prompt, str)
        return is_text and not self.admitted_at

    @property
    def prompt_length(self) -> int:
        """As the runtime holds it, which aligning its tokens may have changed."""
        return len(self.tokens) - self.generated

    @property
    def cached(self) -> int:
        reuse = self.reuse or Reuse()
        return max(0, self.as_counted(reuse.resumed) - reuse.prefilled)

    def as_counted(self, position: int) -> int:
        """A position in the prompt, in the count that the client is given."""
        return max(0, len(self.prompt.tokens) - (self.prompt_length - position)) if position else 0

    @property
    def is_scoring(self) -> bool:
        return self.request.prompt_logprobs and not self.generated

    def score(self, position: int, row: int) -> Logprob:
        """Of a prompt's token, from the logits after the one before it."""
        self.scored = position + 1
        return self.prompt.sampler.logprob(row, self.tokens[position], self.request.logprobs or 0)

    def sample(self, row: int) -> tuple[list[Event], FinishReason | None]:
        sampler, alternatives = self.prompt.sampler, self.request.logprobs
        events, reason = self.accept(token := sampler.sample(row))
        if alternatives is not None and sampler.text(token) is not None:
            events.insert(0, sampler.logprob(row, token, alternatives))
        return events, reason

    def accept(self, token: int) -> tuple[list[Event], FinishReason | None]:
        self.tokens.append(token)
        self.generated += 1
        self.first_token_at = self.first_token_at or time.monotonic()
        if (piece := self.prompt.sampler.text(token)) is None:
            return [], "stop"
        events: list[Event] = [*self.reply.push(piece, token)]
        if self.reply.stop:
            return events, "stop"
        return events, "length" if self.generated >= self.limit else None

    def status(self, position: int | None) -> RequestStatus:
        """`position` is None while it waits."""
        total = len(self.prompt.tokens)
        return RequestStatus(
            label=self.session.label if self.session else "",
            stage="waiting" if position is None else "decode" if self.generated else "prefill",
            prompt_tokens=total,
            prefilled=min(total, self.as_counted(position or 0)),
            generated=self.generated,
            seconds=time.monotonic() - self.came_at,
        )

    def finished(self, save_failure: str | None) -> Finished:
        assert self.ending
        reason, ended_at = self.ending
        reuse, first_token_at = self.reuse or Reuse(), self.first_token_at or ended_at
        why = reuse.explain(self.prompt_length) if self.session else "the request turned it off"
        why = "; ".join(filter(None, [why, self.remark]))
        statistics = Statistics(
            prompt_tokens=len(self.prompt.tokens),
            cached_tokens=self.cached,
            completion_tokens=self.generated,
            reasoning_tokens=self.reply.reasoning_tokens,
            prefill_seconds=first_token_at - self.admitted_at,
            decode_seconds=ended_at - first_token_at,
            cache_source=reuse.source,
            cache_reason=f"{why}; not saved: {save_failure}" if save_failure else why,
            drafted_tokens=self.drafted,
            accepted_tokens=self.accepted,
            session=self.session.id if self.session else None,
            needless_miss=self.is_needless_miss,
            encoded_tokens=sum(self.encoded.values()),
        )
        if self.reply.stop:
            reason = "stop"
        elif reason == "stop" and self.reply.message.tool_calls:
            reason = "tool_calls"
        stop = self.reply.stop if self.reply.stop in self.request.stop else None
        return Finished(reason, statistics, stop)
