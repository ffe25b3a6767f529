"""Any regular expression, in the few forms that llama.cpp's schema converter reads."""

import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from re import _parser  # type: ignore[attr-defined]  # Python has no public parser of them
from typing import Any

Ranges = list[tuple[int, int]]  # of code points, both ends included

EVERYTHING: Ranges = [(0, 0xD7FF), (0xE000, sys.maxunicode)]
CATEGORIES: dict[str, Ranges] = {
    "DIGIT": [(48, 57)],
    "WORD": [(48, 57), (65, 90), (95, 95), (97, 122)],
    "SPACE": [(9, 13), (32, 32)],
}
# Within a JSON string these follow a backslash. Other control characters are left out.
ESCAPED = {'"': '"', "\\": "\\", "\n": "n", "\t": "t", "\r": "r"}
NEVER_BARE: Ranges = [(0, 31), (34, 34), (92, 92), (127, 127)]
LONGEST_REPEAT = 2000  # above this, llama.cpp's grammar has no bound at all
JAVASCRIPT_GROUP = re.compile(r"\(\?<(?![=!])")


class UnsupportedError(Exception):
    pass


def for_string(pattern: str) -> str:
    """For the inside of a JSON string. As in a schema, it may match anywhere unless anchored."""
    return f"^{Writer(in_json=True).searched(parse(pattern))}$"


def for_text(pattern: str) -> str:
    """For a whole reply, all of which it must match."""
    return f"^{Writer(in_json=False).searched(parse(pattern), at_start=True, at_end=True)}$"


def parse(pattern: str) -> Sequence[Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = _parser.parse(JAVASCRIPT_GROUP.sub("(?P<", pattern))
    except (re.error, RecursionError, OverflowError) as error:
        raise UnsupportedError(str(error)) from error
    if parsed.state.flags & (re.IGNORECASE | re.MULTILINE):
        raise UnsupportedError("it has flags")
    return list(parsed)


class Writer:
    def __init__(self, *, in_json: bool) -> None:
        self._in_json = in_json

    def searched(self, nodes: Sequence[Any], at_start: bool = False, at_end: bool = False) -> str:
        nodes = list(nodes)
        while nodes and str(nodes[0][1]) in ("AT_BEGINNING", "AT_BEGINNING_STRING"):
            nodes, at_start = nodes[1:], True
        while nodes and str(nodes[-1][1]) in ("AT_END", "AT_END_STRING"):
            nodes, at_end = nodes[:-1], True
        match [(str(kind), value) for kind, value in nodes]:
            case [("BRANCH", (_, branches))]:  # each may have anchors of its own
                return either(self.searched(each, at_start, at_end) for each in branches)
            case [("SUBPATTERN", (_, 0, 0, inner))]:
                return self.searched(inner, at_start, at_end)
        anything = f"{self._one_of(EVERYTHING)}*"
        return anything * (not at_start) + self._sequence(nodes) + anything * (not at_end)

    def _sequence(self, nodes: Iterable[Any]) -> str:
        return "".join(self._node(str(kind), value) for kind, value in nodes)

    def _node(self, kind: str, value: Any) -> str:
        match kind, value:
            case "LITERAL", _:
                return self._one_of([(value, value)])
            case "NOT_LITERAL", _:
                return self._one_of(without(EVERYTHING, [(value, value)]))
            case "ANY", _:
                return self._one_of(without(EVERYTHING, [(10, 10), (13, 13)]))
            case "IN", _:
                return self._one_of(members(value))
            case "BRANCH", (_, branches):
                return either(map(self._sequence, branches))
            case "SUBPATTERN", (_, 0, 0, inner):
                return either([self._sequence(inner)])
            case "MAX_REPEAT" | "MIN_REPEAT", (least, most, inner):
                return repeated(self._sequence(inner), least, most)
        raise UnsupportedError("it has a look-around, a back-reference or a word boundary")

    def _one_of(self, ranges: Ranges) -> str:
        if not self._in_json:
            return character_class(without(ranges, [(0, 0)]))
        bare = without(ranges, NEVER_BARE)
        escaped = [
            (ord(letter), ord(letter))
            for character, letter in ESCAPED.items()
            if any(low <= ord(character) <= high for low, high in ranges)
        ]
        if not escaped:
            return character_class(bare)
        forms = [character_class(bare)] if bare else []
        return either([*forms, character_class([(92, 92)]) + character_class(escaped)])


def members(items: Sequence[Any]) -> Ranges:
    ranges: Ranges = []
    for kind, value in items:
        if str(kind) == "LITERAL":
            ranges.append((value, value))
        elif str(kind) == "RANGE":
            ranges.append(value)
        elif str(kind) == "CATEGORY":
            named = CATEGORIES[str(value).rpartition("_")[2]]
            ranges += without(EVERYTHING, named) if "_NOT_" in str(value) else named
    return without(EVERYTHING, ranges) if str(items[0][0]) == "NEGATE" else ranges


def without(ranges: Ranges, holes: Ranges) -> Ranges:
    for first, last in holes:
        parts = (
            part
            for low, high in ranges
            for part in ((low, min(high, first - 1)), (max(low, last + 1), high))
        )
        ranges = [(low, high) for low, high in parts if low <= high]
    return ranges


def character_class(ranges: Ranges) -> str:
    if not ranges:
        raise UnsupportedError("it asks for a control character")
    spans = (f"\\U{low:08X}" + f"-\\U{high:08X}" * (low < high) for low, high in ranges)
    return f"[{''.join(spans)}]"


def either(options: Iterable[str]) -> str:
    return f"({'|'.join(options)})"


def repeated(item: str, least: int, most: int) -> str:
    is_bounded = most != _parser.MAXREPEAT
    if (most if is_bounded else least) >= LONGEST_REPEAT:
        raise UnsupportedError(f"it repeats something {LONGEST_REPEAT} times or more")
    return f"({item}){{{least},{most if is_bounded else ''}}}" if most and item else ""
