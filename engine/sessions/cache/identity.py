"""Which session a request belongs to. The client says nothing, so its opening messages decide."""

import json
from collections.abc import Sequence
from itertools import takewhile

import xxhash

from keepwarm.engine.ipc.quota import Tag
from keepwarm.engine.sessions.cache.labels import label_of
from keepwarm.engine.types.request import Media, Message, Request

RAW_OPENING = 256  # characters or tokens of a prompt that has no messages


def session_of(request: Request, fingerprint: str) -> Tag:
    opening = list(takewhile(lambda message: message.role != "assistant", request.messages))
    raw = request.prompt[:RAW_OPENING] if request.prompt else ""
    key: list[object] = [fingerprint, request.label, raw, [(m.role, m.content) for m in opening]]
    # These count only when there are any, so that other sessions keep their ids.
    key += [digest_of(media) for message in opening for media in message.media]
    key += [list(adapter) for adapter in request.lora]
    key += [{"salt": request.cache_salt}] if request.cache_salt else []
    return Tag(xxhash.xxh3_64_hexdigest(json.dumps(key).encode()), label_of(request))


def digest_of(media: Media) -> str:
    data = media.data
    return xxhash.xxh3_64_hexdigest(
        data.encode(errors="replace") if isinstance(data, str) else data
    )


def reply_key(messages: Sequence[Message]) -> str | None:
    """Tells apart the chats of one session, once they have had a reply."""
    for message in messages:
        if message.role == "assistant":
            key = [message.content.strip(), [call.id for call in message.tool_calls]]
            return xxhash.xxh3_64_hexdigest(json.dumps(key).encode())
    return None
