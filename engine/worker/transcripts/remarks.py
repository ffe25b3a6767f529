"""What a reply says of its chat, in plain words. They go to the log too, so they quote no text."""

import re
from collections.abc import Sequence

from keepwarm.engine.runtimes.protocol import Prompt
from keepwarm.engine.runtimes.truncation import instructions_of
from keepwarm.engine.types.request import Request
from keepwarm.engine.worker.transcripts import notes
from keepwarm.engine.worker.transcripts.continuation import Continuation
from keepwarm.engine.worker.transcripts.overlap import Overlap
from keepwarm.engine.worker.transcripts.transcript import Transcript, Turn, key_of, reminders_in

MOST_NAMED, LONGEST_NAME = 3, 48
REMINDER = "a reminder"
TOLD = {
    notes.DATE: "the new date",
    notes.CLOCK: "the new time",
    notes.REMINDER: "what became of a reminder",
}


def warnings(given: Transcript, sent: Transcript) -> list[str]:
    """Of what only a loose chat keeps."""
    if given.reuse != "loose":
        return []
    kept = {
        "also got earlier turns that the client has dropped": given.hidden,
        "got the system prompt as it first was, and the new time": given.clocks != sent.clocks,
        "also got a reminder that the client has removed": any(
            reminders_in(turn.message).keys() - turn.reminders for turn in given.turns
        ),
    }
    return [f"The model {text} (reuse is loose)." for text in kept if kept[text]]


def remark(given: Transcript, cut: int) -> str:
    """What the model got besides the request. So many hidden turns have just been `cut`."""
    topics = (topic for turn in given.turns[given.newest :][:1] for topic in turn.told)
    news = list(dict.fromkeys(map(subject_of, topics)))[:MOST_NAMED]
    remarks = {
        f"loose: the model also got the {given.hidden} messages before these": given.hidden,
        f"loose: {cut} messages that the client had dropped were cut, as the context is full": cut,
        f"the model was told {' and '.join(news)} in the chat": news,
    }
    return "; ".join(text for text in remarks if remarks[text])


def subject_of(topic: str) -> str:
    known = (text for kind, text in TOLD.items() if topic.startswith(kind))
    return next(known, f"about {named(topic.removeprefix(notes.TOOL))}")


def change(found: Continuation, given: Transcript, request: Request, prompt: Prompt) -> str:
    """Why the prompt would part from what is stored, if it turns out to."""
    instructions = len(instructions_of(request.messages))
    if found.source and (text := what_changed(found.source, given, instructions)):
        return text + ", so reuse = loose would have kept the cache" * found.loose_would_help
    if prompt.dropped_messages or (found.keeps_text and found.transcript.hidden > given.hidden):
        return "the oldest messages no longer fit in the context"
    if found.is_continued and any(message.reasoning for message in request.messages):
        return "the template leaves out earlier reasoning"
    return ""


def what_changed(overlap: Overlap, given: Transcript, instructions: int) -> str:
    """The first difference in what the model gets. The request has so many `instructions`."""
    earlier, sent = overlap.earlier, overlap.sent
    if overlap.hidden and not overlap.is_proven:  # It only has a message that this chat has too.
        return ""
    # Its sender must not learn that somebody has had the same question in another setting.
    roles = [earlier.turns[index].message.role for index in overlap.shared]
    may_know = sent.is_owners or "assistant" in roles[1:] or overlap.has_reply or not overlap.shared
    opening = []
    if earlier.instructions != given.instructions:
        opening.append("the system prompt was edited")
    elif earlier.clocks != given.clocks:
        opening.append("a time in the system prompt changed")
    if repr(earlier.tools) != repr(given.tools):
        opening += changed_tools(overlap)[:MOST_NAMED] or ["the tools are in another order"]
    if opening:
        return " and ".join(opening) if may_know else ""
    if overlap.hidden > given.hidden:
        return "the client dropped its oldest messages"
    old, new = earlier.turns[overlap.hidden :], given.turns[given.hidden :]
    place, change = changed_turn(old, new, sent.is_owners or overlap.knows_chat)
    is_switched = earlier.options != given.options
    if not may_know and (is_switched or change.startswith(REMINDER)):
        return ""
    if not change and is_switched:
        return "thinking or another of the template's options was switched"
    if not change and new[len(old) :] and earlier.reply not in ("", key_of(new[place].message)):
        change = "message {} is not the reply as it was given"
    return change.format(instructions + place + 1)


def changed_tools(overlap: Overlap) -> list[str]:
    old, new = notes.known_tools(overlap.earlier), {tool.name: tool for tool in overlap.sent.tools}
    may_know = overlap.sent.is_owners or overlap.knows_chat
    gone = dict.fromkeys(named(name) if may_know else "a tool" for name in old if name not in new)
    return [
        *(f"{named(name)} was changed" for name in new if old.get(name, new[name]) != new[name]),
        *(f"{named(name)} was added" for name in new if name not in old),
        *(f"{tool} was removed" for tool in gone),
    ]


def changed_turn(old: Sequence[Turn], new: Sequence[Turn], may_look_on: bool) -> tuple[int, str]:
    """Where they part, and how. To say "removed" would confirm a guess at a later message."""
    for place, (was, now) in enumerate(zip(old, new, strict=False)):
        if was.digest != now.digest:
            if may_look_on and any(now.digest == later.digest for later in old[place:]):
                return place, "message {} was removed"
            if may_look_on and any(was.digest == later.digest for later in new[place:]):
                return place, "message {} was put in"
            return place, "message {} was edited"
        if was.reminders != now.reminders and was.message != now.message:
            how = "removed" if set(now.reminders) < set(was.reminders) else "changed"
            return place, f"{REMINDER} in message {{}} was {how}"
    return len(old), ""


def named(tool: str) -> str:
    return "the tool " + re.sub(r"[^\w.-]", "_", tool[:LONGEST_NAME])
