"""What the model was given of a chat.

A client's *window* is the messages that it still sends. The turns before it are *hidden*.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import xxhash

from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.runtimes.truncation import instructions_of
from keepwarm.engine.sessions.cache.identity import digest_of, reply_key
from keepwarm.engine.types.request import Message, Request, Reuse, Tool
from keepwarm.engine.worker.transcripts import clocks

INSTRUCTIONS = ("system", "developer")
OPENING_TAG = r"<(?:system[-_])?reminder>"
REMINDER = re.compile(
    rf"{OPENING_TAG}((?:(?!{OPENING_TAG}).)*?)</(?:system[-_])?reminder>\s*", re.DOTALL
)


@dataclass(frozen=True)
class Turn:
    message: Message  # Only a loose transcript keeps more than its role.
    digest: str  # It leaves out the message's reminders.
    size: int  # characters, likewise
    reminders: Sequence[str] = ()  # the digests of those that the client last sent with it
    note: str = ""  # The model gets it before the message.
    told: Mapping[str, Any] = field(default_factory=dict)  # what that says, by topic
    is_whole: bool = True  # Its images and audio are not kept.

    @classmethod
    def of(cls, message: Message) -> "Turn":
        """Clients leave out reasoning, and add or strip spaces."""
        text = REMINDER.sub("", message.content).strip()
        calls = [(call.name, call.arguments) for call in message.tool_calls]
        facts = [message.role, text, calls, list(map(digest_of, message.media))]
        size = len(text) + sum(len(arguments) for _, arguments in calls)
        return cls(message, digest(facts), size, list(reminders_in(message)))

    def as_given(self) -> Message:
        return self.message.preceded_by(self.note) if self.note else self.message


@dataclass(frozen=True)
class Transcript:
    scope: str  # the digest of whose it is, and for which model
    session: Tag
    reuse: Reuse
    is_owners: bool  # Then no other caller may continue it.
    options: str  # the digest of the template's arguments

    # Its opening, as it first was.
    began: int  # the time that the template saw
    instructions: str  # their digest, without their clocks
    clocks: Sequence[str]
    tools: Sequence[Tool]
    toolset: str  # their digest, in whatever order they and their keys come

    turns: Sequence[Turn]
    opening: int  # the turns of its first request, which an app may send for every user
    hidden: int = 0
    cut: int = 0  # the turns that will be dropped when the context is full, once that is planned
    reply: str = ""  # the key of the model's last one

    @classmethod
    def of(cls, request: Request, session: Tag, fingerprint: str, now: int) -> "Transcript":
        instructions, reuse = instructions_of(request.messages), request.reuse or "auto"
        shared = [fingerprint, request.cache_salt, reuse]
        files = [digest_of(media) for message in instructions for media in message.media]
        tools = sorted(digest(vars(tool)) for tool in request.tools)
        turns = list(map(Turn.of, request.messages[len(instructions) :]))
        return cls(
            scope=digest([*shared, request.label, request.user, request.lora]),
            session=session,
            reuse=reuse,
            is_owners=request.is_owner,
            options=digest([request.thinking is not False, request.template_kwargs]),
            began=now,
            instructions=digest([clocks.skeleton(instructions), files]),
            clocks=[reading.value for reading in clocks.readings(instructions)],
            tools=list(request.tools),
            toolset=digest([*shared, request.is_owner, tools]),
            turns=turns,
            opening=len(turns),
        )

    @property
    def dialogue(self) -> list[int]:
        """The places of its turns, without the system messages that some clients move each turn."""
        return [i for i, turn in enumerate(self.turns) if turn.message.role not in INSTRUCTIONS]

    @property
    def newest(self) -> int:
        """The place of the last message from a user or a tool, or else the end."""
        asking = (i for i in reversed(self.dialogue) if self.turns[i].message.role != "assistant")
        return next(asking, len(self.turns))

    @property
    def landmarks(self) -> list[str]:
        """The digests by which a request finds it: its window's first turn, and last three."""
        window = [self.turns[index].digest for index in self.dialogue if index >= self.hidden]
        return window[:1] + window[-3:]

    def with_opening_of(self, other: "Transcript") -> "Transcript":
        return replace(
            self, began=other.began, clocks=other.clocks, tools=other.tools, toolset=other.toolset
        )

    def without_first(self, count: int) -> "Transcript":
        hidden, opening = self.hidden - count, max(0, self.opening - count)
        return replace(self, turns=self.turns[count:], hidden=hidden, cut=0, opening=opening)

    def for_keeping(self, reply: Message) -> "Transcript":
        def kept(turn: Turn) -> Turn:
            message = turn.message if self.reuse == "loose" else Message(turn.message.role)
            is_whole = turn.is_whole and not turn.message.media
            return replace(turn, message=replace(message, media=()), is_whole=is_whole)

        return replace(self, turns=list(map(kept, self.turns)), reply=key_of(reply))


def reminders_in(message: Message) -> dict[str, str]:
    """Their texts, by digest."""
    return {digest(text): text for text in map(str.strip, REMINDER.findall(message.content))}


def key_of(reply: Message) -> str:
    """Empty for one that says nothing, which anybody could guess."""
    return (reply_key([reply]) or "") if reply.content.strip() or reply.tool_calls else ""


def digest(facts: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(facts, sort_keys=True).encode())
