"""All that the chat prints: answers to stdout, the rest to stderr, and no control characters."""

import os
import shutil
import sys

DIM, PLAIN = "\x1b[2m", "\x1b[0m"
ERASE_LINE = "\r\x1b[K"
NO_WRAP, WRAP = "\x1b[?7l", "\x1b[?7h"

# Control characters as their Unicode pictures. A pipe gets the same, as most end on a terminal.
HARMLESS: dict[int, int | None] = {code: 0x2400 + code for code in range(0x20)}
HARMLESS |= dict.fromkeys(range(0x7F, 0xA0), ord("\N{REPLACEMENT CHARACTER}"))
HARMLESS |= {ord("\n"): ord("\n"), ord("\t"): ord("\t"), ord("\r"): None}


def answer(text: str) -> None:
    print(text.translate(HARMLESS), end="", flush=True)


def warn(text: str) -> None:
    print(text.translate(HARMLESS), file=sys.stderr, flush=True)


def note(text: str = "") -> None:
    """For a person, so a script's log does not get it."""
    if sys.stderr.isatty():
        print(dimmed(text), file=sys.stderr, flush=True)


def status(text: str) -> None:
    """One line that the next replaces. It must not wrap, or it could not be erased."""
    if takes_codes():
        line = f"{NO_WRAP}{dimmed(' '.join(text.split()))}{WRAP}" if text else ""
        print(ERASE_LINE + line, end="", file=sys.stderr, flush=True)


def dimmed(text: str) -> str:
    safe = text.translate(HARMLESS)
    return f"{DIM}{safe}{PLAIN}" if takes_codes() and not os.environ.get("NO_COLOR") else safe


def takes_codes() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def width() -> int:
    return shutil.get_terminal_size().columns
