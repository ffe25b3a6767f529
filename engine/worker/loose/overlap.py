"""Whether a request continues an earlier chat, and what the model then gets. Pure functions."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from keepwarm.engine.types.request import Message
from keepwarm.engine.worker.loose import clocks
from keepwarm.engine.worker.loose.transcript import Transcript, Turn

EVIDENCE = 160  # characters that a request must share with a chat to be given its hidden turns
MOVED_EVIDENCE = 4  # messages, if its window has moved and it also parts from the chat


class Overlap(NamedTuple):
    """How a request lies in an earlier transcript."""

    earlier: Transcript
    hidden: int  # turns of the earlier one that come before the request's first
    notes: dict[int, str]  # of the turns that they share, by their places in the request
    changed: set[int]  # clocks
    is_proven: bool  # to be the same chat

    @property
    def extra_text(self) -> list[str]:
        messages = [*self.earlier.instructions, *turns_at(self.earlier, range(self.hidden))]
        return [message.content for message in messages]

    @property
    def rank(self) -> tuple[bool, int, int]:
        """The chat that gives the request the least, and then the one most like it."""
        return not self.hidden, len(self.notes), -len(self.changed)


def overlap_of(earlier: Transcript, sent: Transcript) -> Overlap | None:
    """The request must begin within the earlier chat."""
    then, now = clocks.readings(earlier.instructions), clocks.readings(sent.instructions)
    changed = {i for i, (a, b) in enumerate(zip(then, now, strict=True)) if a.value != b.value}
    old, new = earlier.dialogue, sent.dialogue
    if not new or len(changed | {*earlier.changing}) > clocks.MOST_CHANGING:
        return None

    def is_same(pair: tuple[int, int]) -> bool:
        return earlier.turns[pair[0]].digest == sent.turns[pair[1]].digest

    window = sum(index < earlier.hidden for index in old)
    longest = None
    # Where a chat repeats itself, the window has more likely moved on than back.
    for start in [*range(window, len(old)), *reversed(range(window))]:
        if not is_same((old[start], new[0])):
            continue
        shared = dict(takewhile(is_same, zip(old[start:], new, strict=False)))
        left = [earlier.turns[index] for index in old[start + len(shared) :]]
        added = [sent.turns[index] for index in new[len(shared) :]]
        is_whole = not (start or left) and bool(added or not changed)
        is_proven = is_whole or is_same_chat(earlier, list(shared), left, added)
        notes = {place: earlier.turns[index].note for index, place in shared.items()}
        overlap = Overlap(earlier, old[start] if start else 0, notes, changed, is_proven)
        if is_proven:
            return overlap
        longest = max(longest or overlap, overlap, key=lambda each: len(each.notes))
    return longest


def is_same_chat(
    earlier: Transcript, shared: Sequence[int], left: Sequence[Turn], added: Sequence[Turn]
) -> bool:
    """After the turns that they share, the chat has `left`, and the request `added`."""
    if not is_evidence(turns_at(earlier, shared)):
        return False
    if goes_on(left, added):
        return True
    dialogue = earlier.dialogue
    window = next(index for index in dialogue if index >= earlier.hidden)
    if shared[0] != window and len(shared) < MOVED_EVIDENCE:
        return False
    # It is an edit or a new reply, or else another chat that opens with the same examples.
    has_slid = shared[0] > dialogue[0] and (len(added) > 2 or not left)
    return has_slid or shared[-1] >= earlier.opening


def goes_on(left: Sequence[Turn], added: Sequence[Turn]) -> bool:
    """From the chat's end, but for text that a client adds to or after the newest question."""
    if len(added) <= len(left):
        return False
    if left and len(added) > 2 and added[0].message.content in left[0].message.content:
        left = left[1:]
    return {turn.digest for turn in left} <= {turn.digest for turn in added}


def supersedes(sent: Transcript, earlier: Transcript) -> bool:
    """It has that chat's end, after a change that keeps it from being given the rest."""
    digests = {turn.digest for turn in sent.turns}
    shared = [index for index in earlier.dialogue if earlier.turns[index].digest in digests]
    return shared[-2:] == earlier.dialogue[-2:] and is_evidence(turns_at(earlier, shared))


def turns_at(transcript: Transcript, places: Sequence[int]) -> list[Message]:
    return [transcript.turns[index].message for index in places]


def is_evidence(shared: Sequence[Message]) -> bool:
    """Of being the same chat, which a greeting and its stock answer are not."""
    size = sum(len(m.content) + sum(len(call.arguments) for call in m.tool_calls) for m in shared)
    return size >= EVIDENCE and len({message.role for message in shared}) > 1


def best_of(overlaps: Sequence[Overlap]) -> Overlap | None:
    """None if two chats have an equal claim, and would give the request different text."""
    proven = [overlap for overlap in overlaps if overlap.is_proven]
    if not (best := max(proven, key=lambda overlap: overlap.rank, default=None)):
        return None
    # One that it may be, and with as much in common, could be this chat after an edit.
    doubts = (o for o in overlaps if not o.is_proven and len(o.notes) >= len(best.notes))
    rivals = [*(overlap for overlap in proven if overlap.rank == best.rank), *doubts]
    return best if all(overlap.extra_text == best.extra_text for overlap in rivals) else None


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
    joined = replace(
        earlier,
        instructions=instructions,
        turns=[*hidden, *window],
        hidden=len(hidden),
        changing=changing,
        cut=cut,
        is_owners=sent.is_owners,
        opening=max(0, earlier.opening - overlap.hidden + len(hidden)),
    )
    first = clocks.note_of(clocks.readings(instructions), changing)
    note = clocks.note_of(clocks.readings(sent.instructions), changing)
    return joined if note == (joined.last_note or first) else joined.told(note)
