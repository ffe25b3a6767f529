"""Whether a request continues an earlier chat, and what the model then gets. Pure functions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from keepwarm.engine.worker.transcripts import clocks, notes
from keepwarm.engine.worker.transcripts.clocks import Reading
from keepwarm.engine.worker.transcripts.transcript import Transcript, Turn, key_of, reminders_in

EVIDENCE = 160  # characters that a request must share with a chat to be given its hidden turns
MOVED_EVIDENCE = 4  # messages, if its window has moved and it also parts from the chat


class Overlap(NamedTuple):
    """How a request lies in an earlier transcript."""

    earlier: Transcript
    sent: Transcript
    shared: dict[int, int]  # the places of the turns that they share: the request's by the chat's
    hidden: int = 0  # turns of the earlier one that come before the request's first
    is_whole: bool = False  # The request has all of the chat, and goes on from there.
    is_proven: bool = False  # to be the same chat, well enough to be given its messages' text

    @property
    def has_reply(self) -> bool:
        """Whether the shared turns are followed by the reply that the chat got last."""
        last = max(self.shared.values(), default=-1)
        following = (self.sent.turns[i].message for i in self.sent.dialogue if i > last)
        reply = next(following, None)
        return bool(reply and self.earlier.reply and key_of(reply) == self.earlier.reply)

    @property
    def has_taken_part(self) -> bool:
        """Whether its sender knows more of the chat than an opening, which many may share."""
        return max(self.shared, default=-1) >= self.earlier.opening or self.has_reply

    @property
    def knows_chat(self) -> bool:
        """Whether it may see or learn what the chat has and it does not."""
        common = in_common(self.earlier, self.sent)
        return self.has_reply or (self.has_taken_part and is_evidence(self.earlier, common))

    @property
    def goes_on(self) -> bool:
        """Whether it may be given the chat's opening as that first was."""
        has_grown = len(self.sent.dialogue) > len(self.shared)
        if self.hidden or not self.shared:
            return self.is_proven
        return self.has_taken_part or (self.is_whole and has_grown)

    @property
    def likeness(self) -> tuple[int, bool, int]:
        then, now = notes.known(self.earlier), notes.known(self.sent)
        news = sum(then.get(topic) != now.get(topic) for topic in then.keys() | now.keys())
        return len(self.shared) + self.has_reply, self.is_whole, -news

    @property
    def extra_text(self) -> list[object]:
        hidden = [turn.message.content for turn in self.earlier.turns[: self.hidden]]
        return [self.earlier.clocks, self.earlier.toolset, *hidden]

    def has_lost_reminder(self, index: int) -> bool:
        """Whether that is all that has changed in a shared turn, which has been answered."""
        old, place = self.earlier.turns[index], self.shared[index]
        given = {*old.reminders, *reminders_in(old.message)}
        is_old = old.is_whole and place + 1 < len(self.sent.turns)
        return is_old and set(self.sent.turns[place].reminders) < given and self.has_taken_part


def overlap_of(earlier: Transcript, sent: Transcript) -> Overlap | None:
    """The request must begin within the earlier chat, or else have its end."""
    old, new = earlier.dialogue, sent.dialogue

    def is_same(pair: tuple[int, int]) -> bool:
        return earlier.turns[pair[0]].digest == sent.turns[pair[1]].digest

    window = sum(index < earlier.hidden for index in old)
    longest = None
    # Where a chat repeats itself, the window has more likely moved on than back.
    for start in [*range(window, len(old)), *reversed(range(window))] if new else ():
        if not is_same((old[start], new[0])):
            continue
        shared = dict(takewhile(is_same, zip(old[start:], new, strict=False)))
        left = [earlier.turns[index] for index in old[start + len(shared) :]]
        added = [sent.turns[index] for index in new[len(shared) :]]
        is_whole = not (start or left) and bool(added or earlier.clocks == sent.clocks)
        is_proven = is_whole or is_same_chat(earlier, list(shared), left, added)
        overlap = Overlap(earlier, sent, shared, old[start] if start else 0, is_whole, is_proven)
        if is_proven:
            return overlap
        longest = max(longest or overlap, overlap, key=lambda each: len(each.shared))
    if not longest and supersedes(sent, earlier):
        return Overlap(earlier, sent, {}, is_proven=True)
    return longest


def is_same_chat(
    earlier: Transcript, shared: Sequence[int], left: Sequence[Turn], added: Sequence[Turn]
) -> bool:
    """After the turns that they share, the chat has `left`, and the request `added`."""
    if not is_evidence(earlier, shared):
        return False
    if goes_on_from_the_end(left, added):
        return True
    dialogue = earlier.dialogue
    window = next(index for index in dialogue if index >= earlier.hidden)
    if shared[0] != window and len(shared) < MOVED_EVIDENCE:
        return False
    # It is an edit or a new reply, or else another chat that opens with the same examples.
    has_slid = shared[0] > dialogue[0] and (len(added) > 2 or not left)
    return has_slid or shared[-1] >= earlier.opening


def goes_on_from_the_end(left: Sequence[Turn], added: Sequence[Turn]) -> bool:
    """But for text that a client adds to or after the newest question."""
    if len(added) <= len(left):
        return False
    if left and len(added) > 2 and added[0].message.content in left[0].message.content:
        left = left[1:]
    return {turn.digest for turn in left} <= {turn.digest for turn in added}


def supersedes(sent: Transcript, earlier: Transcript) -> bool:
    """It has that chat's end, after a change that keeps it from being given the rest."""
    shared = in_common(earlier, sent)
    return shared[-2:] == earlier.dialogue[-2:] and is_evidence(earlier, shared)


def in_common(earlier: Transcript, sent: Transcript) -> list[int]:
    """The places of its turns that the request has anywhere."""
    digests = {turn.digest for turn in sent.turns}
    return [index for index in earlier.dialogue if earlier.turns[index].digest in digests]


def is_evidence(transcript: Transcript, places: Sequence[int]) -> bool:
    """Of being the same chat, which a greeting and its stock answer are not."""
    turns = [transcript.turns[index] for index in places]
    return sum(t.size for t in turns) >= EVIDENCE and len({t.message.role for t in turns}) > 1


def can_be_told(overlap: Overlap, readings: Sequence[Reading], *, any_clock: bool = False) -> bool:
    """Whether a note can say how the request's opening differs. If not, that is an edit."""
    earlier, sent = overlap.earlier, overlap.sent
    if earlier.instructions != sent.instructions:
        return False
    if sent.reuse == "exact" and not any_clock:
        return earlier.clocks == sent.clocks and repr(earlier.tools) == repr(sent.tools)
    changed = [i for i, first in enumerate(earlier.clocks) if first != sent.clocks[i]]
    values = notes.known(earlier)
    is_the_time = any_clock or all(
        values[f"{notes.CLOCK}{i}"] == sent.clocks[i]
        or clocks.has_moved_on(earlier.clocks[i], earlier.began, readings[i], sent.began)
        for i in changed
    )
    return is_the_time and len(changed) <= clocks.MOST_CHANGING and can_keep_tools(overlap)


def can_keep_tools(overlap: Overlap) -> bool:
    listed, now = overlap.earlier.tools, {tool.name: tool for tool in overlap.sent.tools}
    kept = [tool for tool in listed if tool.name in now]
    if not kept:  # A template says how to call tools only if it lists some.
        return not (listed or now)
    if overlap.knows_chat:
        return all(notes.is_amended(now[tool.name], tool) for tool in kept)
    shared = (overlap.earlier.turns[index] for index in overlap.shared)
    return notes.has_all_shown(overlap.sent.tools, listed, shared)


def best_of(overlaps: Sequence[Overlap]) -> Overlap | None:
    """The chat whose messages a loose request may be given: that which gives it the least."""
    proven = [overlap for overlap in overlaps if overlap.is_proven and overlap.shared]
    best = only_best(proven, lambda overlap: (not overlap.hidden, *overlap.likeness))
    # One that it may be, and with as much in common, could be this chat after an edit.
    doubts = (o for o in overlaps if best and not o.is_proven and len(o.shared) >= len(best.shared))
    return best if best and all(each.extra_text == best.extra_text for each in doubts) else None


def only_best(
    overlaps: Sequence[Overlap], rank: Callable[[Overlap], tuple[int, ...]]
) -> Overlap | None:
    """None if two chats have an equal claim, and would give the request different text."""
    ranks = list(map(rank, overlaps))
    equals = [each for each, own in zip(overlaps, ranks, strict=True) if own == max(ranks)]
    is_clear = equals and all(each.extra_text == equals[0].extra_text for each in equals)
    return equals[0] if is_clear else None


def continued(overlap: Overlap, *, keeps_text: bool = False) -> Transcript:
    """The earlier opening and notes, with every message of the request as it is now.

    With `keeps_text`, also the turns and reminders that the client has dropped.
    """
    earlier, window = overlap.earlier, list(overlap.sent.turns)
    for index, place in overlap.shared.items():
        old, new = earlier.turns[index], window[place]
        message = old.message if keeps_text and overlap.has_lost_reminder(index) else new.message
        window[place] = replace(new, message=message, note=old.note, told=old.told)
    hidden = earlier.turns[: overlap.hidden * keeps_text]
    hidden = hidden if all(turn.is_whole for turn in hidden) else []
    return replace(
        overlap.sent.with_opening_of(earlier),
        turns=[*hidden, *window],
        hidden=len(hidden),
        cut=earlier.cut if earlier.cut <= len(hidden) else 0,
        opening=max(0, earlier.opening - overlap.hidden + len(hidden)),
    )
