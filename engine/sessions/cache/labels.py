"""What a session is called in listings: its client's name for it, or the user's first words."""

import re
from itertools import takewhile

from keepwarm.engine.sessions.format.metadata import LONGEST_LABEL
from keepwarm.engine.types.request import Request

OPENING_WORDS = 60  # characters
# A UUID, a hash or a token: a long run of letters and digits, with digits in it.
OPAQUE = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}|(?=[a-z]{0,40}\d[a-z]{0,40}\d)[a-z0-9]{16}", re.I
)
# Agents put their context in the user's turn, in tags such as <system-reminder>.
OPENING_TAG = re.compile(r"\s*<([A-Za-z][\w -]{0,40})>")
USERS_TAGS = ("task", "user_query", "user_message", "user_request", "userRequest", "query")
# Codex's and aider's own messages in the user's name. The user's come after the last of them.
PREAMBLES = (
    "# AGENTS.md instructions for",
    "I switched to a new code base.",
    "I am not sharing any files",
    "I have *added these files to the chat*",
    "Here are summaries of some files",
    "Here are some READ ONLY files",
    "Don't try and edit any existing code",
)


def label_of(request: Request) -> str:
    name = (request.label or "")[:LONGEST_LABEL]
    if name and not OPAQUE.search(name):
        return name
    return shortened(first_words(request)) or name


def first_words(request: Request) -> str:
    if not request.messages:
        return request.prompt if isinstance(request.prompt, str) else ""
    said = [message.content for message in request.messages if message.role == "user"]
    own = list(takewhile(lambda text: not text.startswith(PREAMBLES), reversed(said)))[::-1]
    return next(filter(str.strip, map(without_context, own)), request.messages[0].content)


def without_context(text: str) -> str:
    at = 0
    while (tag := OPENING_TAG.match(text, at)) and (end := text.find(f"</{tag[1]}>", at)) >= 0:
        if tag[1] in USERS_TAGS:
            return text[tag.end() : end]
        if len(tag[1]) <= len("strong"):  # HTML of the user's own
            break
        at = end + len(f"</{tag[1]}>")
    return text[at:]


def shortened(words: str) -> str:
    line = " ".join(words.lstrip()[: 4 * OPENING_WORDS].split())
    return line if len(line) <= OPENING_WORDS else f"{line[: OPENING_WORDS - 1].rstrip()}…"
