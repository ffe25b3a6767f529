"""Times and dates in a system prompt, and whether they move with the server's own clock."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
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

TIME = re.compile(r"(\d+)(?=:|\s?[ap])(?::(\d\d))?[\d:.,]*\s?([ap])?", re.IGNORECASE)
WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# What a clock's label may say of it.
PRESENT = re.compile(
    r"\b(?:today|now|current)(?:ly|['\u2019]s|[ _]?(?:is|local|date|day|time|and))*\W*$",
    re.IGNORECASE,
)
EVENT = re.compile(
    r"\b(?:deadline|due\b|born\b|birth|anniversar|expir|meeting|appointment)", re.IGNORECASE
)
PLANNED = re.compile(r"\b(?:at|on|by|for|from|until|till|before|after)\W*$", re.IGNORECASE)
WITHIN_A_CLOCK = re.compile(r"\W*(?:at|in|on|the|T)?\W*")
# Every time zone, in minutes from UTC.
ZONES = [*range(-720, 841, 60), -570, -210, -150, 210, 270, 330, 345, 390, 525, 570, 630, 765, 825]
LAG = 3  # minutes by which a client's time of day may differ from the server's


class Reading(NamedTuple):
    value: str
    sentence: str
    label: str  # the words that say what it is the time of


def skeleton(instructions: Sequence[Message]) -> list[object]:
    """What stays the same as time passes."""
    return [(message.role, CLOCK.split(message.content)) for message in instructions]


def readings(instructions: Sequence[Message]) -> list[Reading]:
    return [reading for message in instructions for reading in readings_in(message.content)]


def readings_in(text: str) -> Iterator[Reading]:
    label, previous = "", -1
    for clock in CLOCK.finditer(text):
        start, end = sentence_of(clock)
        sentence, before = text[start:end].strip(), text[max(start, previous) : clock.start()]
        if not WITHIN_A_CLOCK.fullmatch(before):
            label = before
        elif previous < start:
            label = before + text[clock.end() : end]
        previous = clock.end()
        yield Reading(clock[0], sentence, label)


def sentence_of(clock: re.Match[str]) -> tuple[int, int]:
    start, end = max(0, clock.start() - REACH), clock.end() + REACH
    for boundary in BOUNDARY.finditer(clock.string, start, end):
        if boundary.end() <= clock.start():
            start = boundary.end()
        elif boundary.start() >= clock.end():
            return start, boundary.start()
    return start, end


def set_to(instructions: Sequence[Message], values: Iterable[str]) -> list[Message]:
    rest = iter(values)
    return [replace(m, content=CLOCK.sub(lambda _: next(rest), m.content)) for m in instructions]


def has_moved_on(first: str, then: int, reading: Reading, now: int) -> bool:
    """Whether it showed the time then, and shows it now.

    A deadline that slips by a day is today's date somewhere too. So its label must not speak of
    another time, and the zone must be the same unless the label says that it is the present.
    """
    before, after = zones_of(first, then), zones_of(reading.value, now)
    is_vague = ":" not in reading.value  # Minutes seldom keep in step by chance.
    if EVENT.search(reading.label) or (is_vague and PLANNED.search(reading.label)):
        return False
    return bool(before & after or (before and after and PRESENT.search(reading.label)))


def zones_of(value: str, when: int) -> set[int]:
    return {zone for zone in ZONES if shows(value, datetime.fromtimestamp(when + 60 * zone, UTC))}


def shows(value: str, moment: datetime) -> bool:
    if time := TIME.fullmatch(value.rstrip("Mm").rstrip(".")):
        hour, minute, half = int(time[1]), int(time[2] or moment.minute), (time[3] or "").lower()
        hour = hour % 12 + 12 * (half == "p") if half else hour
        apart = 60 * (hour - moment.hour) + minute - moment.minute
        return (apart + LAG) % (60 * (24 if half else 12)) <= 2 * LAG
    numbers = sorted(map(int, re.findall(r"\d+", value)))
    day, month, year = moment.day, moment.month, moment.year
    if not (name := re.search("[A-Z][a-z]{2}", value)):
        return numbers in (sorted([day, month, year]), sorted([day, month, year % 100]))
    is_named = name[0].lower() in (WEEKDAYS[moment.weekday()], MONTHS[month - 1])
    return is_named and set(numbers) <= {day, year}
