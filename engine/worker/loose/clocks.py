"""Times and dates in a system prompt: the one kind of change that is told instead of prefilled."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from keepwarm.engine.types.request import Message

MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b\.?"
)
WEEKDAY = (
    r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day\b|\b(?=\.?,? \w{0,9} {0,2}\d))"
)
DAY, YEAR = r"\d\d?(?:st|nd|rd|th)?\b", r"(?:,? \d{4}\b)?"
HALF = r"\s?[AaPp]\.?[Mm]\b"
CLOCK = re.compile(
    r"(?=[\dADFJMNOSTW])(?<!\d)(?<!\d\.)(?:"
    + "|".join(
        [
            rf"[0-2]?\d:[0-5]\d(?::\d\d(?:[.,]\d{{1,9}})?)?(?!\d)(?:{HALF})?",
            rf"[01]?\d{HALF}",
            r"(?:19|20)\d\d[-/.年][01]?\d[-/.月][0-3]?\d",
            r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d\b",
            rf"{MONTH}(?:  ?{DAY}{YEAR}| \d{{4}}\b)",
            rf"{DAY}(?:\.? (?:of )?{MONTH}{YEAR}|-{MONTH}-\d{{4}})",
            WEEKDAY,
        ]
    )
    + ")"
)
BOUNDARY = re.compile(r"\n|(?<=[^\W\d]{2}[.!?]) +(?=[A-Z])|(?<=\d[.!?]) +(?=[A-Z][a-z]* [a-z])")
REACH = 160  # characters of a sentence on each side of its clock
MOST_CHANGING = 12  # more are data, and not a clock


class Reading(NamedTuple):
    value: str
    sentence: str


def skeleton(instructions: Sequence[Message]) -> list[object]:
    """What stays the same as time passes."""
    return [(message.role, CLOCK.split(message.content)) for message in instructions]


def readings(instructions: Sequence[Message]) -> list[Reading]:
    return [
        Reading(found[0], sentence_of(found))
        for message in instructions
        for found in CLOCK.finditer(message.content)
    ]


def sentence_of(clock: re.Match[str]) -> str:
    start, end = max(0, clock.start() - REACH), clock.end() + REACH
    for boundary in BOUNDARY.finditer(clock.string, start, end):
        if boundary.end() <= clock.start():
            start = boundary.end()
        elif boundary.start() >= clock.end():
            return clock.string[start : boundary.start()].strip()
    return clock.string[start:end].strip()


def note_of(found: Sequence[Reading], changing: Iterable[int]) -> str:
    sentences = dict.fromkeys(found[index].sentence for index in sorted(changing))
    return "".join(f"[Update: {sentence}]\n" for sentence in sentences)
