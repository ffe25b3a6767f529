"""A worker's side of the shared store. It asks; the supervisor fetches into the state folder."""

import json
import os
import threading
import time
from array import array
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from weakref import WeakValueDictionary

import xxhash

from keepwarm.engine.ipc.messages import Arrived, Found
from keepwarm.engine.ipc.quota import Look, Quota, Tag, Turn
from keepwarm.engine.sessions.format.metadata import metadata_path
from keepwarm.engine.types.errors import EngineError
from keepwarm.engine.types.request import Message, Request
from keepwarm.engine.types.tokens import common_length

PATIENCE = 0.15  # seconds that a request may lose to the store
SHORTEST_OPENING = 32  # tokens
REMEMBERED = 4096  # turns
ANY_QUESTION = Message("user", "Placeholder7c1e")


@dataclass(eq=False)
class Inquiry:
    """What one request has asked of the store, and has heard."""

    number: int
    quota: Quota
    look: Look
    patience: float  # the seconds that it may still lose
    all_open: "WeakValueDictionary[int, Inquiry]"
    expected: int = 0  # tokens that were stored here when its last turn was served
    opening: int = 0  # tokens of its system prompt
    is_asked: bool = False
    is_spent: bool = False  # Its job has started. If that is paused, it asks no more.
    answered: threading.Event = field(default_factory=threading.Event)
    found: Found | None = None
    tokens: list[int] = field(default_factory=list)  # of the chat that was found
    news: list[Arrived] = field(default_factory=list)  # Only the step loop touches these.

    def tokens_of(self, session: Tag) -> list[int]:
        """Other tokens for the same text change a reply, so only the session's own count."""
        return self.tokens if self.found and session.id in self.found.home else []

    def ask(self) -> None:
        if not self.is_asked:
            self.is_asked = True
            self.quota.tell(self.look)

    def give_up(self) -> None:
        """It has waited in vain, and so have the requests in the queue behind it."""
        for reference in self.all_open.valuerefs():
            if other := reference():
                other.patience = 0


class Inquiries:
    """For any thread."""

    def __init__(self, quota: Quota, folder: Path) -> None:
        self._quota, self._folder = quota, folder
        self._open: WeakValueDictionary[int, Inquiry] = WeakValueDictionary()
        self._served: OrderedDict[str, tuple[str, int, int]] = OrderedDict()
        self._lock = threading.Lock()

    def begin(self, number: int, request: Request, session: Tag) -> Inquiry:
        """Before it is rendered, which may need its transcript from the store.

        A chat that stays on this machine asks nothing.
        """
        look = Look(number, session.id, turn_keys(request, self._folder.name))
        inquiry = self._open[number] = Inquiry(number, self._quota, look, PATIENCE, self._open)
        served = next(filter(None, map(self._served.get, look.keys)), None)
        if served and os.access(metadata_path(self._folder, served[0]), os.F_OK):
            _, inquiry.expected, inquiry.opening = served
        else:
            began = time.monotonic()
            inquiry.ask()
            if look.keys[0] in self._served:  # Its choices take turns, and the first has waited.
                inquiry.patience = 0
            inquiry.answered.wait(inquiry.patience)
            inquiry.patience -= time.monotonic() - began
        return inquiry

    def tagged(
        self,
        inquiry: Inquiry,
        session: Tag,
        request: Request,
        tokens: list[int],
        tokenize: Callable[[Request], list[int]],
    ) -> Tag:
        """Once it is rendered. By this tag its turn is filed in the store."""
        system = list(takewhile(lambda m: m.role in ("system", "developer"), request.messages))
        if not inquiry.expected and request.messages and (system or request.tools):
            began = time.monotonic()
            other = replace(request, messages=[*system, ANY_QUESTION], continue_final_message=False)
            with suppress(EngineError):
                length = common_length(tokenize(other), tokens)
                inquiry.opening = length if length >= SHORTEST_OPENING else 0
            inquiry.patience -= time.monotonic() - began
        with self._lock:
            self._served[key := inquiry.look.keys[0]] = session.id, len(tokens), inquiry.opening
            if len(self._served) > REMEMBERED:
                self._served.popitem(last=False)
        return replace(session, turn=Turn(inquiry.number, key, inquiry.opening))

    def hear(self, answer: Found | Arrived) -> None:
        if not (inquiry := self._open.get(answer.number)):
            return
        if isinstance(answer, Arrived):
            inquiry.news.append(answer)
        else:
            inquiry.tokens, inquiry.found = array("i", answer.tokens).tolist(), answer
            inquiry.answered.set()


def turn_keys(request: Request, fingerprint: str) -> list[str]:
    """Of this turn and, if it has one, of the turn before.

    A key is made of a turn's last two messages, so it holds when a client drops older ones.
    """

    def key(messages: Sequence[Message]) -> str:
        said = [(m.role, m.content.strip(), [c.id for c in m.tool_calls]) for m in messages[-2:]]
        raw = request.prompt if isinstance(request.prompt, str) else list(request.prompt or ())
        facts = [fingerprint, request.cache_salt, request.label, said, raw]
        return xxhash.xxh3_128_hexdigest(json.dumps(facts).encode())

    replies = [at for at, message in enumerate(request.messages) if message.role == "assistant"]
    return [key(request.messages), *(key(request.messages[:at]) for at in replies[-1:])]
