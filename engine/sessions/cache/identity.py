"""Which session a request belongs to. The client says nothing, so its opening messages decide."""

import json
from collections.abc import Sequence
from itertools import takewhile

import xxhash

from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.sessions.format.metadata import LONGEST_LABEL
from keepwarm.engine.types.request import Message, Request

OPENING_WORDS = 60  # characters, for a label
RAW_OPENING = 256  # characters or tokens of a prompt that has no messages


def session_of(request: Request, fingerprint: str) -> Tag:
    opening = list(takewhile(lambda message: message.role != "assistant", request.messages))
    raw = request.prompt[:RAW_OPENING] if request.prompt else ""
    key = [fingerprint, request.label, raw, [(m.role, m.content) for m in opening]]
    words = opening[-1].content if opening else raw if isinstance(raw, str) else ""
    label = request.label or shortened(words)
    return Tag(xxhash.xxh3_64_hexdigest(json.dumps(key).encode()), label[:LONGEST_LABEL])


def shortened(words: str) -> str:
    line = " ".join(words[: 4 * OPENING_WORDS].split())
    return line if len(line) <= OPENING_WORDS else f"{line[: OPENING_WORDS - 1].rstrip()}…"


def reply_key(messages: Sequence[Message]) -> str | None:
    """Tells apart the chats of one session, once they have had a reply."""
    for message in messages:
        if message.role == "assistant":
            key = [message.content.strip(), [call.id for call in message.tool_calls]]
            return xxhash.xxh3_64_hexdigest(json.dumps(key).encode())
    return None
