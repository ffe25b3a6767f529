"""One request, or one read-ahead, on its way through the scheduler."""

import traceback
from collections.abc import Callable
from ctypes import c_bool
from dataclasses import dataclass, field
from enum import Enum, auto

from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.runtimes.inputs import PLAIN, Inputs
from keepwarm.engine.runtimes.protocol import Prompt
from keepwarm.engine.sessions.cache.shared import Inquiry
from keepwarm.engine.types.errors import EngineError, InvalidRequestError
from keepwarm.engine.types.events import FinishReason
from keepwarm.engine.types.request import Message, Request

Outcome = FinishReason | EngineError


class Status(Enum):
    WAITING = auto()
    RESTORING = auto()
    PREFILLING = auto()
    DECODING = auto()
    PAUSED = auto()  # It has made way for another, and waits to go on.
    SAVING = auto()  # It has ended, and its last event waits for its files.
    DONE = auto()


RUNNING = Status.RESTORING, Status.PREFILLING, Status.DECODING
IN_LINE = Status.WAITING, Status.PAUSED


@dataclass(eq=False)
class RequestHandle:
    """Exists from the moment a request arrives, so that it can be cancelled at any stage."""

    id: int
    flag: c_bool = field(default_factory=c_bool)  # Native code can watch it.

    @property
    def cancelled(self) -> bool:
        return self.flag.value

    @cancelled.setter
    def cancelled(self, value: bool) -> None:
        self.flag.value = value


@dataclass(frozen=True)
class Conversation:
    """What the preprocessor knows of the chat that a request belongs to."""

    change: str = ""  # Why its prompt would part from what is stored.
    remark: str = ""  # This is added to `cache.reason`.
    is_needless_miss: bool = False
    after_cut: Callable[[], Prompt] | None = None  # It renders the turns that will soon be left.
    keep: Callable[[Message], None] = lambda _: None  # It keeps its transcript, given the reply.


@dataclass(eq=False)
class Job:
    """Whatever of `tokens` its sequence lacks is still to be decoded, be it prompt or reply."""

    handle: RequestHandle | None  # A read-ahead has none, as nobody waits for it.
    request: Request
    prompt: Prompt
    session: Tag | None
    limit: int  # The most tokens to generate.
    conversation: Conversation = field(default_factory=Conversation)
    inquiry: Inquiry | None = None  # It is at the shared store, if there is one.
    status: Status = field(init=False, default=Status.WAITING)  # Only `Lifecycle` changes it.
    tokens: list[int] = field(init=False)
    generated: int = field(init=False, default=0)
    inputs: Inputs = field(init=False, default=PLAIN)  # It is known once the job has started.
    is_deleted: bool = field(init=False, default=False)  # Its session was, after it came.

    def __post_init__(self) -> None:
        self.tokens = list(self.prompt.tokens)

    @property
    def cancelled(self) -> bool:
        return self.handle is not None and self.handle.cancelled

    @property
    def prompt_length(self) -> int:
        """As the runtime holds it, which aligning its tokens may have changed."""
        return len(self.tokens) - self.generated

    @property
    def reusable(self) -> int:
        """No state holds logits, so the last token is decoded again if a reply is wanted."""
        return len(self.tokens) - (self.limit > 0)

    @property
    def is_scoring(self) -> bool:
        return self.request.prompt_logprobs and not self.generated


def failure_of(error: Exception) -> EngineError:
    """What a client is told when work for its request alone has raised. The others go on."""
    if isinstance(error, EngineError):
        return error
    if isinstance(error, ValueError | TypeError | RecursionError):
        return InvalidRequestError(f"The request cannot be used: {error}")
    traceback.print_exception(error)
    return EngineError(f"The request failed: {error}")
