"""What the model was given of a chat.

A client's *window* is the messages that it still sends. The turns before it are *hidden*.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import xxhash

from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.sessions.cache.identity import digest_of
from keepwarm.engine.types.request import Message, Request
from keepwarm.engine.worker.loose import clocks

INSTRUCTIONS = ("system", "developer")


@dataclass(frozen=True)
class Turn:
    message: Message
    digest: str
    note: str = ""  # of the time, for the model to get before it
    is_whole: bool = True  # its images and audio are not kept

    @classmethod
    def of(cls, message: Message) -> "Turn":
        """Clients leave out reasoning, and add or strip spaces."""
        calls = [(call.name, call.arguments) for call in message.tool_calls]
        facts = [message.role, message.content.strip(), calls, list(map(digest_of, message.media))]
        return cls(message, digest(facts))

    def as_given(self) -> Message:
        return self.message.preceded_by(self.note) if self.note else self.message


@dataclass(frozen=True)
class Transcript:
    setting: str  # the digest of all that must be the same in a request that continues it
    session: Tag
    instructions: Sequence[Message]  # as they first were
    turns: Sequence[Turn]
    hidden: int = 0
    changing: Sequence[int] = ()  # those of the instructions' clocks that have changed
    cut: int = 0  # the turns that will be dropped when the context is full, once that is planned
    opening: int = 0  # the turns of its first request, which an app may send for every user
    is_loose: bool = True  # an exact request's is kept only to tell what loose would have done
    is_owners: bool = False  # then nobody else is given its hidden turns

    @classmethod
    def of(cls, request: Request, session: Tag, fingerprint: str) -> "Transcript":
        instructions = list(takewhile(lambda m: m.role in INSTRUCTIONS, request.messages))
        tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
        files = [digest_of(media) for message in instructions for media in message.media]
        setting: list[object] = [
            fingerprint,
            request.label,
            request.user,
            request.lora,
            tools,
            files,
        ]
        turns = list(map(Turn.of, request.messages[len(instructions) :]))
        setting += [clocks.skeleton(instructions), *filter(None, [request.cache_salt])]
        fields = digest(setting), session, instructions, turns
        is_loose = request.reuse == "loose"
        return cls(*fields, opening=len(turns), is_loose=is_loose, is_owners=request.is_owner)

    @property
    def dialogue(self) -> list[int]:
        """The places of its turns, without the reminders that some clients move on each turn."""
        return [i for i, turn in enumerate(self.turns) if turn.message.role not in INSTRUCTIONS]

    @property
    def landmarks(self) -> list[str]:
        """The digests by which a request finds it: of the window's first turn, and the last two."""
        window = [self.turns[index].digest for index in self.dialogue if index >= self.hidden]
        return window[:1] + window[-2:]

    @property
    def is_as_sent(self) -> bool:
        return not (self.hidden or self.changing)

    @property
    def last_note(self) -> str:
        return next((turn.note for turn in reversed(self.turns) if turn.note), "")

    def messages(self) -> list[Message]:
        return [*self.instructions, *(turn.as_given() for turn in self.turns)]

    def without_first(self, count: int) -> "Transcript":
        hidden, opening = self.hidden - count, max(0, self.opening - count)
        kept = replace(self, turns=self.turns[count:], hidden=hidden, cut=0, opening=opening)
        return kept if kept.last_note else kept.told(self.last_note)

    def told(self, note: str) -> "Transcript":
        """With that before the newest message that is not the model's own."""
        turns = list(self.turns)
        asking = [index for index in self.dialogue if turns[index].message.role != "assistant"]
        for index in asking[-1:]:
            turns[index] = replace(turns[index], note=note)
        return replace(self, turns=turns)

    def for_keeping(self) -> "Transcript":
        turns = [
            replace(t, message=replace(t.message, media=()), is_whole=False)
            if t.message.media
            else t
            for t in self.turns
        ]
        return replace(self, turns=turns)


def digest(facts: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(facts).encode())
