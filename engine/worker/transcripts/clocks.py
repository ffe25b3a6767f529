"""Times and dates in a system prompt, and whether they move with the server's own clock."""

import re
from collections.abc import Iterable, Sequence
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
PRESENT = re.compile("today|current", re.IGNORECASE)
# Every time zone, in minutes from UTC.
ZONES = [*range(-720, 841, 60), -570, -210, -150, 210, 270, 330, 345, 390, 525, 570, 630, 765, 825]
LAG = 3  # minutes by which a client's time of day may differ from the server's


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


def set_to(instructions: Sequence[Message], values: Iterable[str]) -> list[Message]:
    rest = iter(values)
    return [replace(m, content=CLOCK.sub(lambda _: next(rest), m.content)) for m in instructions]


def has_moved_on(first: str, then: int, reading: Reading, now: int) -> bool:
    """Whether it showed the time then, and shows it now.

    A deadline that slips by a day is today's date somewhere too. So the zone must be the same,
    unless the sentence speaks of the present.
    """
    before, after = zones_of(first, then), zones_of(reading.value, now)
    return bool(before & after or (before and after and PRESENT.search(reading.sentence)))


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
