"""Turn what a person wrote in a flag, a variable or TOML into a setting's value."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from keepwarm.engine.types.settings import Bytes, Seconds

QUANTITY = re.compile(r"(\d{1,18}(?:\.\d{1,18})?) ?([a-z]*)")
SIZES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
DURATIONS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
TRUTHS = {"true": True, "yes": True, "on": True, "1": True}
TRUTHS |= {"false": False, "no": False, "off": False, "0": False}


class ExpectedError(Exception):
    """Holds what the value should have been: "a whole number"."""


def parse(kind: Any, written: object, folder: Path) -> Any:
    """`folder` is where a relative path starts."""
    if kind in (str, Path):
        text = parse_text(written)
        return parse_path(text, folder) if kind is Path else text
    text = str(written).strip().lower()
    if get_origin(kind) is Literal:
        return parse_choice(text, {c: c for c in get_args(kind)}, " or ".join(get_args(kind)))
    if kind is bool:
        return parse_choice(text, TRUTHS, "true or false")
    if kind is Bytes:
        return parse_size(text)
    if kind is Seconds:
        return parse_quantity(text, DURATIONS, "a duration such as 90s, 10m, 12h or 30d")
    return parse_number(kind, text)


def parse_text(written: object) -> str:
    if not isinstance(written, str):
        raise ExpectedError("text in quotes")
    if not written.strip() or re.search("[\0-\x1f]", written):
        raise ExpectedError("one line of text")
    return written.strip()


def parse_path(text: str, folder: Path) -> Path:
    try:
        return folder / Path(text).expanduser()
    except RuntimeError:
        raise ExpectedError("a path whose ~ is someone's home") from None


def parse_choice(text: str, choices: Mapping[str, object], expected: str) -> object:
    if text not in choices:
        raise ExpectedError(expected)
    return choices[text]


def parse_size(text: str) -> int:
    expected = "a size such as 500MB or 2GB"
    size = round(parse_quantity(text, SIZES, expected))
    if text[-1].isdigit() and 0 < float(text) < 1000:  # someone who writes 2 means 2GB
        raise ExpectedError(expected)
    return size


def parse_quantity(text: str, units: Mapping[str, int], expected: str) -> float:
    quantity = QUANTITY.fullmatch(text)
    if quantity is None or quantity[2] not in units:
        raise ExpectedError(expected)
    return float(quantity[1]) * units[quantity[2]]


def parse_number(kind: type[int] | type[float], text: str) -> float:
    try:
        if math.isfinite(number := kind(text)):
            return number
    except (ValueError, OverflowError):
        pass
    raise ExpectedError("a whole number" if kind is int else "a number")
