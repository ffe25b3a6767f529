"""Which session a request belongs to. The client says nothing, so its opening messages decide."""

import json
from collections.abc import Sequence
from itertools import takewhile

import xxhash

from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.sessions.cache.labels import label_of
from keepwarm.engine.types.request import Message, Request

RAW_OPENING = 256  # characters or tokens of a prompt that has no messages


def session_of(request: Request, fingerprint: str) -> Tag:
    opening = list(takewhile(lambda message: message.role != "assistant", request.messages))
    raw = request.prompt[:RAW_OPENING] if request.prompt else ""
    key = [fingerprint, request.label, raw, [(m.role, m.content) for m in opening]]
    return Tag(xxhash.xxh3_64_hexdigest(json.dumps(key).encode()), label_of(request))


def reply_key(messages: Sequence[Message]) -> str | None:
    """Tells apart the chats of one session, once they have had a reply."""
    for message in messages:
        if message.role == "assistant":
            key = [message.content.strip(), [call.id for call in message.tool_calls]]
            return xxhash.xxh3_64_hexdigest(json.dumps(key).encode())
    return None
