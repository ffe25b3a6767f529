"""From a request to the transcript that the model is given. Pure functions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from keepwarm.engine.runtimes.truncation import instructions_of
from keepwarm.engine.types.request import Request
from keepwarm.engine.worker.transcripts import clocks, notes
from keepwarm.engine.worker.transcripts.overlap import (
    Overlap,
    best_of,
    can_be_told,
    continued,
    only_best,
    overlap_of,
    supersedes,
)
from keepwarm.engine.worker.transcripts.transcript import Transcript


@dataclass(frozen=True)
class Continuation:
    transcript: Transcript  # It has yet to be told what is new.
    source: Overlap | None = None  # the chat that it continues, or else the one most like it
    replaces: str = ""  # the name of a transcript that is then of no more use
    is_continued: bool = False
    keeps_text: bool = False  # of messages, as only a loose chat does
    loose_would_help: bool = False


def continuation_of(
    request: Request,
    sent: Transcript,
    similar: Mapping[str, Transcript],
    is_stored: Callable[[Transcript], bool],
) -> Continuation:
    is_asking = sent.newest < len(sent.turns)  # If not, there is no place for a note.
    named = {name: o for name, t in similar.items() if is_asking and (o := overlap_of(t, sent))}
    overlaps, readings = list(named.values()), clocks.readings(instructions_of(request.messages))

    def name_of(overlap: Overlap | None) -> str:
        return next((name for name, each in named.items() if each is overlap), "")

    loosely = [each for each in overlaps if can_be_told(each, readings, any_clock=True)]
    best, is_loose = best_of(loosely), sent.reuse == "loose"
    if best and is_loose and is_stored(best.earlier):
        joined = replace(continued(best, keeps_text=True), session=best.earlier.session)
        return Continuation(joined, best, name_of(best), is_continued=True, keeps_text=True)

    ongoing = [each for each in overlaps if each.goes_on and can_be_told(each, readings)]
    own = only_best(ongoing, lambda each: each.likeness)
    source = own or max(overlaps, key=lambda each: each.likeness, default=None)
    outdated = own if own and loses_nothing(own) else None
    if is_loose:  # Its text must not come back.
        outdated = best or next((o for o in loosely if supersedes(sent, o.earlier)), outdated)
    transcript = continued(own) if own else sent
    would_help = best is not None and not is_loose and keeps_more(best, transcript)
    return Continuation(transcript, source, name_of(outdated), bool(own), False, would_help)


def loses_nothing(overlap: Overlap) -> bool:
    """If the request takes that chat's place. Another branch of it may yet go on."""
    earlier = overlap.earlier
    left = (turn for index, turn in enumerate(earlier.turns) if index not in overlap.shared)
    return not (earlier.hidden or overlap.hidden or any(turn.note for turn in left))


def keeps_more(loose: Overlap, given: Transcript) -> bool:
    has_lost = any(loose.has_lost_reminder(index) for index in loose.shared)
    return bool(loose.hidden) or loose.earlier.clocks != given.clocks or has_lost


def has_only_sent_text(given: Transcript, sent: Transcript) -> bool:
    """But for the times that its clocks have shown."""
    is_as_sent = [turn.message for turn in given.turns] == [turn.message for turn in sent.turns]
    has_quotes = any(topic.startswith(notes.REMINDER) for t in given.turns for topic in t.told)
    return (
        is_as_sent and not has_quotes and notes.has_all_shown(sent.tools, given.tools, given.turns)
    )


def as_given(request: Request, transcript: Transcript) -> Request:
    instructions = clocks.set_to(instructions_of(request.messages), transcript.clocks)
    first = notes.known_tools(transcript)  # The grammar wants keys in the order that was shown.
    return replace(
        request,
        messages=[*instructions, *(turn.as_given() for turn in transcript.turns)],
        tools=[first[t.name] if first.get(t.name) == t else t for t in request.tools],
        listed_tools=transcript.tools,
    )
