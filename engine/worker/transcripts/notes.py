"""What is true of a request, by topic, and the note that tells a chat what it does not know yet.

A note builds on the opening alone and never on another note, as that may have been cut.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

from keepwarm.engine.runtimes.truncation import instructions_of
from keepwarm.engine.types.request import Request, Tool
from keepwarm.engine.worker.transcripts import clocks
from keepwarm.engine.worker.transcripts.transcript import Transcript, Turn, reminders_in

DATE, CLOCK, TOOL, REMINDER = "date", "clock ", "tool ", "reminder "
# Without the second sentence, a small model goes back to the template's date more often.
TODAY = "Today's date is now {0.day} {0:%B %Y}. Any earlier date is in the past."
GONE = "The {} is no longer available."
# Without this, a small model calls a tool that was just added in place of the one that it needs.
ALL_TOOLS, MOST_LISTED = "The tools are now: {}.", 24
MOST_LOST = 0.25  # of a tool's description
QUOTED_WORDS = 12  # of a reminder, by which the model is to recognise it


class Fact(NamedTuple):
    value: Any  # JSON. None: there is no such thing.
    sentence: str


def known(transcript: Transcript, start: int = 0, end: int | None = None) -> dict[str, Any]:
    """The values that a model has from the opening and these turns."""
    values: dict[str, Any] = {DATE: str(date.fromtimestamp(transcript.began))}
    values |= {f"{CLOCK}{index}": value for index, value in enumerate(transcript.clocks)}
    values |= {TOOL + tool.name: value_of(tool) for tool in transcript.tools}
    for turn in transcript.turns[start:end]:
        values |= turn.told
    return values


def known_tools(transcript: Transcript) -> dict[str, Tool]:
    """Those that the client last sent."""
    values = known(transcript)
    names = [topic.removeprefix(TOOL) for topic in values if topic.startswith(TOOL)]
    return {name: Tool(name, *values[TOOL + name]) for name in names if values[TOOL + name]}


def has_all_shown(tools: Sequence[Tool], listed: Sequence[Tool], turns: Iterable[Turn]) -> bool:
    """Whether these tools say all that an opening's list and those turns' notes do."""
    now = {TOOL + tool.name: value_of(tool) for tool in tools}
    shown = [(TOOL + tool.name, value_of(tool)) for tool in listed]
    shown += [told for turn in turns for told in turn.told.items() if told[0].startswith(TOOL)]
    return all(
        old and topic in now and all(map(has_all_of, now[topic], old)) for topic, old in shown
    )


def facts_of(request: Request, transcript: Transcript, today: date | None) -> dict[str, Fact]:
    """`today` is None if the template does not print it."""
    facts = {DATE: Fact(str(today), TODAY.format(today))} if today else {}
    for index, reading in enumerate(clocks.readings(instructions_of(request.messages))):
        facts[f"{CLOCK}{index}"] = Fact(reading.value, reading.sentence)
    listed = {tool.name: tool for tool in transcript.tools}
    for tool in request.tools:
        facts[TOOL + tool.name] = Fact(value_of(tool), described(tool, listed.get(tool.name)))
    for turn in transcript.turns if transcript.reuse == "loose" else ():
        for key, text in reminders_in(turn.message).items():  # Of copies, the last one counts.
            words = " ".join(text.split()[:QUOTED_WORDS])
            state = "applies again" if key in turn.reminders else "is withdrawn. Do not follow it"
            sentence = f'The earlier reminder that begins "{words}" {state}.'
            facts[REMINDER + key] = Fact(key not in turn.reminders or None, sentence)
    return facts


def told(transcript: Transcript, facts: Mapping[str, Fact], start: int = 0) -> Transcript:
    """With the news before the newest message that is not the model's own.

    The model will not get the turns before `start`.
    """
    turns, index = list(transcript.turns), transcript.newest
    values = known(transcript, start, index)
    gone = {topic: Fact(None, GONE.format(topic)) for topic in values if topic.startswith(TOOL)}
    now = sorted({**gone, **facts}.items())
    news = {topic: fact for topic, fact in now if fact.value != values.get(topic)}
    sentences = dict.fromkeys(fact.sentence for fact in news.values())
    tools = [t for t in dict.fromkeys([*values, *facts]) if t in facts and t.startswith(TOOL)]
    if any(topic not in values for topic in tools) and len(tools) <= MOST_LISTED:
        sentences[ALL_TOOLS.format(", ".join(topic.removeprefix(TOOL) for topic in tools))] = None
    note = "".join(f"[Update: {sentence}]\n" for sentence in sentences)
    said = {topic: fact.value for topic, fact in news.items()}
    turns[index : index + 1] = [replace(t, note=note, told=said) for t in turns[index : index + 1]]
    return replace(transcript, turns=turns)


def value_of(tool: Tool) -> list[Any]:
    return [tool.description, tool.parameters]


def described(tool: Tool, listed: Tool | None) -> str:
    """`listed` is the tool of that name in the opening."""
    if not listed:
        whole = json.dumps(vars(tool), ensure_ascii=False)
        return f"The tool {tool.name} was added: {whole}"
    if tool == listed:
        return f"The tool {tool.name} is available, as it was first described."
    parts, old, new = [f"The tool {tool.name} is available."], listed.description, tool.description
    if not has_all_of(new, old):
        parts.append(f"This part of its description no longer holds: {lines_beyond(old, new)}")
    if gained := lines_beyond(new, old):
        parts.append(f"Its description now also says: {gained}")
    if tool.parameters != listed.parameters:
        parts.append(f"Its parameters are now: {json.dumps(tool.parameters, ensure_ascii=False)}")
    return "\n".join(parts)


def is_amended(tool: Tool, listed: Tool) -> bool:
    """Whether it has lost at most a small part of its description. If not, it is rewritten."""
    old, new = listed.description, tool.description
    is_mostly_kept = has_all_of(new, old) or len(lines_beyond(old, new)) < MOST_LOST * len(old)
    return is_mostly_kept and has_all_of(tool.parameters, listed.parameters)


def lines_beyond(text: str, other: str) -> str:
    others = set(other.splitlines())
    return "\n".join(line for line in text.splitlines() if line not in others)


def has_all_of(new: object, old: object) -> bool:
    """Whether a text or other JSON has only gained since."""
    if new == old:
        return True
    if isinstance(new, Mapping) and isinstance(old, Mapping):
        return all(key in new and has_all_of(new[key], old[key]) for key in old)
    if isinstance(new, str) and isinstance(old, str):
        return is_within(old.split(), new.split())
    return isinstance(new, list) and isinstance(old, list) and is_within(old, new)


def is_within(items: Sequence[object], longer: Sequence[object]) -> bool:
    rest = iter(longer)
    return all(item in rest for item in items)
