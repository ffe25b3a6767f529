"""A request's events, in order: `Started`, any progress and deltas, then `Finished`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from keepwarm.engine.types.request import Message

FinishReason = Literal["stop", "length", "tool_calls"]
CacheSource = Literal["memory", "disk", "shared", "none"]


@dataclass(frozen=True)
class Started:
    """The request is valid and queued. A refused request raises an error before this event."""

    model: str
    prompt_tokens: int
    dropped_messages: int = 0  # the oldest ones, where truncation is on
    warnings: Sequence[str] = ()  # what is not done as the request asked
    session: str | None = None  # the id of the one that it will be stored in


@dataclass(frozen=True)
class Progress:
    """The prompt is being prefilled. `done` includes the cached tokens."""

    done: int
    cached: int
    total: int


@dataclass(frozen=True)
class ReasoningDelta:
    text: str


@dataclass(frozen=True)
class ContentDelta:
    text: str


@dataclass(frozen=True)
class ToolCallDelta:
    """More of a call's arguments. Every delta of a call carries its id and whole name."""

    index: int
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Logprob:
    """A sampled token, sent before its text. `piece` may be part of a character."""

    piece: bytes
    logprob: float
    top: Sequence["Logprob"] = ()
    token: int = -1


@dataclass(frozen=True)
class Statistics:
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    reasoning_tokens: int
    prefill_seconds: float  # from admission, restoring included, to the first token
    decode_seconds: float  # from the first token to the last
    cache_source: CacheSource
    cache_reason: str  # where the prompt stopped matching the cache, and whether saving failed
    drafted_tokens: int = 0
    accepted_tokens: int = 0  # of those drafted
    encoded_tokens: int = 0  # of images and audio that had to go through the projector
    needless_miss: bool = False  # `reuse = "loose"` would have kept more of it cached
    session: str | None = None  # the id of the one that it is stored in
    miss: str = ""  # what the request changed in its chat, if that cost a prefill; fit for the log

    @property
    def decode_steps(self) -> int:
        """The first token comes out of the prefill, so decoding is timed over the others."""
        return max(0, self.completion_tokens - 1)


@dataclass(frozen=True)
class Finished:
    reason: FinishReason
    statistics: Statistics
    stop: str | None = None  # the stop string that ended the reply


Delta = ReasoningDelta | ContentDelta | ToolCallDelta
Event = Started | Progress | Delta | Logprob | Finished


@dataclass(frozen=True)
class Reply:
    """A request's events, collected into one result."""

    started: Started
    message: Message
    logprobs: Sequence[Logprob]
    finished: Finished


@dataclass(frozen=True)
class Embeddings:
    model: str
    vectors: Sequence[Sequence[float]]  # of unit length
    prompt_tokens: int
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Ranking:
    model: str
    scores: Sequence[float]  # for each document in turn; higher is more relevant
    prompt_tokens: int
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Tokens:
    ids: Sequence[int]
    pieces: Sequence[bytes]
