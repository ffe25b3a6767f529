"""What the model was given of a chat, and how a later request continues that. Pure functions.

A client's *window* is the messages that it still sends. The turns before it are *hidden*.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

import xxhash

from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.sessions.cache.identity import digest_of
from keepwarm.engine.types.request import Message, Request
from keepwarm.engine.worker.loose import clocks

INSTRUCTIONS = ("system", "developer")
EVIDENCE = 160  # characters that a request must share with a chat to be given its hidden turns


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
        message, note = self.message, self.note
        media = tuple(replace(m, position=m.position + len(note)) for m in message.media)
        return replace(message, content=note + message.content, media=media) if note else message


@dataclass(frozen=True)
class Transcript:
    setting: str  # the digest of all that must be the same in a request that continues it
    session: Tag
    instructions: Sequence[Message]  # as they first were
    turns: Sequence[Turn]
    hidden: int = 0
    changing: Sequence[int] = ()  # those of the instructions' clocks that have changed
    cut: int = 0  # the turns that will be dropped when the context is full, once that is planned

    @classmethod
    def of(cls, request: Request, session: Tag, fingerprint: str) -> "Transcript":
        instructions = list(takewhile(lambda m: m.role in INSTRUCTIONS, request.messages))
        tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
        files = [digest_of(media) for message in instructions for media in message.media]
        setting = [fingerprint, request.label, request.lora, tools, files]
        turns = list(map(Turn.of, request.messages[len(instructions) :]))
        return cls(digest([*setting, clocks.skeleton(instructions)]), session, instructions, turns)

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

    def messages(self) -> list[Message]:
        return [*self.instructions, *(turn.as_given() for turn in self.turns)]

    def without_first(self, count: int) -> "Transcript":
        kept = replace(self, turns=self.turns[count:], hidden=self.hidden - count, cut=0)
        if any(turn.note for turn in kept.turns):
            return kept
        return kept.told(next((t.note for t in reversed(self.turns) if t.note), ""))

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


class Overlap(NamedTuple):
    """How a request lies in an earlier transcript."""

    earlier: Transcript
    hidden: int  # turns of the earlier one that come before the request's first
    notes: dict[int, str]  # of the turns that they share, by their places in the request
    changed: set[int]  # clocks

    @property
    def rank(self) -> tuple[bool, int, int]:
        """The chat that gives the request the least, and then the one most like it."""
        return not self.hidden, len(self.notes), -len(self.changed)


def overlap_of(earlier: Transcript, sent: Transcript) -> Overlap | None:
    """The request must begin within the earlier chat, and go on from its end. If it begins just
    where the last one did, it may also part from it anywhere, as after an edit."""
    old_places, new_places = earlier.dialogue, sent.dialogue
    old = [earlier.turns[index].digest for index in old_places]
    new = [sent.turns[index].digest for index in new_places]
    window = sum(index < earlier.hidden for index in old_places)
    then, now = clocks.readings(earlier.instructions), clocks.readings(sent.instructions)
    changed = {i for i, (a, b) in enumerate(zip(then, now, strict=True)) if a.value != b.value}
    if not new or len(changed | {*earlier.changing}) > clocks.MOST_CHANGING:
        return None
    # Where a chat repeats itself, the window has more likely moved on than back.
    starts = [*range(window, len(old)), *reversed(range(window))]
    for start in (start for start in starts if old[start] == new[0]):
        pairs = zip(old[start:], new, strict=False)
        same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        left = len(old) - start - same
        # Some clients put retrieved text into the last question only.
        if not (left == 0 or (left == 1 and len(new) > same + 2) or start == window):
            continue
        shared = [sent.turns[index].message for index in new_places[:same]]
        is_young = not (start or left) and (len(new) > same or not changed)  # and wholly there
        if not (is_young or is_evidence(shared)):
            continue
        notes = (earlier.turns[index].note for index in old_places[start:])
        hidden = old_places[start] if start else 0
        return Overlap(earlier, hidden, dict(zip(new_places[:same], notes, strict=False)), changed)
    return None


def is_evidence(shared: Sequence[Message]) -> bool:
    """Of being the same chat, which a greeting and its stock answer are not."""
    size = sum(len(m.content) + sum(len(call.arguments) for call in m.tool_calls) for m in shared)
    return size >= EVIDENCE and len({message.role for message in shared}) > 1


def best_of(overlaps: Sequence[Overlap]) -> Overlap | None:
    """None if two chats have an equal claim, and would give the request different turns."""
    if not (best := max(overlaps, key=lambda overlap: overlap.rank, default=None)):
        return None
    rivals = (overlap for overlap in overlaps if overlap.rank == best.rank)
    hidden = {tuple(turn.digest for turn in o.earlier.turns[: o.hidden]) for o in rivals}
    return best if len(hidden) == 1 else None


def continued(overlap: Overlap, sent: Transcript) -> Transcript:
    """The hidden turns, and then every message of the request as it is now."""
    earlier, hidden = overlap.earlier, overlap.earlier.turns[: overlap.hidden]
    hidden = hidden if all(turn.is_whole for turn in hidden) else []
    window = [replace(t, note=overlap.notes.get(index, "")) for index, t in enumerate(sent.turns)]
    changing = sorted(overlap.changed.union(earlier.changing))
    instructions = [
        replace(now, content=first.content)
        for first, now in zip(earlier.instructions, sent.instructions, strict=True)
    ]
    cut = earlier.cut if earlier.cut <= len(hidden) else 0
    joined = Transcript(
        sent.setting, earlier.session, instructions, [*hidden, *window], len(hidden), changing, cut
    )
    first = clocks.note_of(clocks.readings(instructions), changing)
    known = next((turn.note for turn in reversed(joined.turns) if turn.note), first)
    note = clocks.note_of(clocks.readings(sent.instructions), changing)
    return joined if note == known else joined.told(note)


def digest(facts: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(facts).encode())
